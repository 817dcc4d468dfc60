"""The torch_npu profiler. It prints its errors instead of raising them, so nothing here trusts a call."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.backends.base import Backend, DeviceMarks, experimental_settings, recording_switches
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.notes import Note

if TYPE_CHECKING:
    from npuprof_nb.model.options import CaptureOptions


def _experimental_config(options: CaptureOptions) -> Any:
    """Generations of torch_npu are told apart by signature, since version numbers do not tell."""
    import torch_npu
    from torch_npu import profiler

    accepted = inspect.signature(profiler._ExperimentalConfig).parameters
    arguments = experimental_settings(options)
    if options.modules:
        arguments["mstx" if "mstx" in accepted else "msprof_tx"] = True
    if not hasattr(profiler.AiCMetrics, arguments["aic_metrics"]):
        raise CaptureError(
            f"torch_npu {torch_npu.__version__} has no counter group {options.metrics}. Choose another --metrics."
        )
    arguments["aic_metrics"] = getattr(profiler.AiCMetrics, arguments["aic_metrics"])
    arguments["profiler_level"] = getattr(profiler.ProfilerLevel, arguments["profiler_level"])
    config = profiler._ExperimentalConfig(**{name: value for name, value in arguments.items() if name in accepted})
    if options.export == "both" and isinstance(config.export_type, str):  # It has reset the list that it cannot take.
        raise CaptureError(f"torch_npu {torch_npu.__version__} writes only one export. Choose --export text or db.")
    return config


class NpuBackend(Backend):
    traits = BackendTraits(
        name="npu",
        title="Ascend NPU",
        platform="npu",
        runs_on_cann=True,
        matmul_alignment_bytes=256,
        allocator_variable="PYTORCH_NPU_ALLOC_CONF",
        graph_remedy="capture the step as a graph (torch.npu.NPUGraph, or torch.compile)",
    )
    order = 10  # Before CUDA, which transfer_to_npu makes look available.
    needs_parsing = True

    @classmethod
    def why_absent(cls, torch: Any) -> str | None:
        remedy = "Mend that, or use --backend auto."
        if "torch_npu" not in sys.modules and importlib.util.find_spec("torch_npu") is None:
            return f"torch_npu is not installed. {remedy}"
        try:
            importlib.import_module("torch_npu")
        except Exception as error:  # A broken installation must not pass for a machine without an NPU.
            raise CaptureError(
                f"torch_npu is installed but cannot be imported: {error}. Source CANN's set_env.sh before starting "
                "Python, or use --backend cpu."
            ) from error
        if torch.npu.is_available():
            return None
        return f"torch_npu finds no NPU (see npu-smi info and ASCEND_RT_VISIBLE_DEVICES). {remedy}"

    @classmethod
    def device_marks(cls) -> DeviceMarks:
        import torch

        mstx = torch.npu.mstx
        domain = {}
        if "domain" in inspect.signature(mstx.range_start).parameters:
            domain["domain"] = "Module"

        def end(range_id: int) -> None:
            if range_id:
                mstx.range_end(range_id, **domain)

        return lambda label: mstx.range_start(label, **domain), end

    def create_profiler(self) -> Any:
        from torch_npu import profiler

        from npuprof_nb.capture.parsing import require_msprof

        require_msprof()
        preset, schedule = self.options.preset, self.options.schedule
        # Creating this handler is what sets the output folder. It takes only a str.
        if profiler.tensorboard_trace_handler(dir_name=str(self.folder)) is None:
            raise CaptureError(
                f"This torch_npu refuses the folder {self.folder.parent}. Pass --dir a path made of letters, digits, "
                "spaces and . _ - only."
            )
        activities = profiler.ProfilerActivity
        created = profiler.profile(
            activities=[activities.CPU, activities.NPU] if preset.host else [activities.NPU],
            # Without a schedule torch_npu marks no steps, so the whole cell gets one that always records.
            schedule=profiler.schedule(**asdict(schedule)) if schedule else lambda _: profiler.ProfilerAction.RECORD,
            on_trace_ready=self._window_closed,
            **recording_switches(self.options),
            experimental_config=_experimental_config(self.options),
        )
        if not getattr(created.prof_if, "_is_env_valid", True):
            created.stopped = True  # Or it would stop itself, noisily, when collected
            raise CaptureError(
                "torch_npu has turned its profiler off, because PROFILING_MODE or PROFILER_SAMPLECONFIG is set. "
                "Unset both and restart Python."
            )
        return created

    def _window_closed(self, _: Any) -> None:
        self.windows += sorted(set(self.folder.glob("*_ascend_pt")) - set(self.windows))[-1:]

    def synchronize(self) -> None:
        import torch

        torch.npu.synchronize()

    def device(self) -> str | None:
        import torch

        with suppress(Exception):  # Only a label, and a device in trouble must not cost the capture.
            return torch.npu.get_device_name() or None
        return None

    def versions(self) -> dict[str, str]:
        import torch_npu

        return super().versions() | {"torch_npu": str(torch_npu.__version__)}

    def notes(self) -> list[Note]:
        if os.environ.get("ASCEND_LAUNCH_BLOCKING") == "1":
            return [
                Note(
                    "launch_blocking",
                    "ASCEND_LAUNCH_BLOCKING=1 made the host wait for every kernel, which adds free time.",
                )
            ]
        if os.environ.get("TASK_QUEUE_ENABLE") == "0":
            return [
                Note(
                    "task_queue_off",
                    "The task queue was off (TASK_QUEUE_ENABLE=0, which torch_npu sets in notebooks), "
                    "so a script may show less free time.",
                )
            ]
        return []


BACKEND = NpuBackend
