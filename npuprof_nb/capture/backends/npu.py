"""The torch_npu profiler. It prints its errors instead of raising them, so nothing here trusts a call."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.backends.base import Backend, DeviceMarks, recording_switches
from npuprof_nb.capture.backends.npu_card import ProfilerOnCard
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.schedule import Schedule

if TYPE_CHECKING:
    from npuprof_nb.model.options import CaptureOptions

# The folders that torch_npu makes, one for each window of each process.
WINDOW_PATTERN = "*_ascend_pt"


def experimental_settings(options: CaptureOptions) -> dict[str, Any]:
    """Return torch_npu's experimental options, with names in place of its constants."""
    level = options.preset.profiler_level
    metrics = options.metrics or "PipeUtilization"
    if level == "Level0":
        metrics = "AiCoreNone"
    export: str | list[str] = options.export
    if export == "both":
        export = ["text", "db"]
    return {
        "profiler_level": level,
        "aic_metrics": metrics,
        "export_type": export,
        "l2_cache": options.l2_cache,
        "op_attr": options.op_attr,
        "record_op_args": options.record_op_args,
        "gc_detect_threshold": options.gc_detect_threshold,
        "data_simplification": options.data_simplification,
    }


def activity_names(options: CaptureOptions) -> list[str]:
    """Return the names of the activities that torch_npu is to record."""
    if options.preset.host:
        return ["CPU", "NPU"]
    return ["NPU"]


def _experimental_config(options: CaptureOptions) -> Any:
    """Return the ``_ExperimentalConfig`` for these options, in the terms of the installed torch_npu.

    Its generations are told apart by signature, since version numbers do not tell.
    """
    import torch_npu
    from torch_npu import profiler

    accepted = inspect.signature(profiler._ExperimentalConfig).parameters
    arguments = experimental_settings(options)
    if options.modules:
        marks_switch = "mstx" if "mstx" in accepted else "msprof_tx"
        arguments[marks_switch] = True
    if not hasattr(profiler.AiCMetrics, arguments["aic_metrics"]):
        raise CaptureError(
            f"torch_npu {torch_npu.__version__} has no counter group {options.metrics}. Choose another --metrics."
        )
    arguments["aic_metrics"] = getattr(profiler.AiCMetrics, arguments["aic_metrics"])
    arguments["profiler_level"] = getattr(profiler.ProfilerLevel, arguments["profiler_level"])
    config = profiler._ExperimentalConfig(**{name: value for name, value in arguments.items() if name in accepted})
    # A release that cannot take a list of exports resets it to a single one.
    if options.export == "both" and isinstance(config.export_type, str):
        raise CaptureError(f"torch_npu {torch_npu.__version__} writes only one export. Choose --export text or db.")
    return config


def _torch_npu_schedule(schedule: Schedule | None) -> Any:
    """Return the schedule in torch_npu's form.

    Without a schedule torch_npu marks no steps, so a capture of everything gets one that always records.
    """
    from torch_npu import profiler

    if schedule is None:
        return lambda step: profiler.ProfilerAction.RECORD
    return profiler.schedule(**asdict(schedule))


class NpuBackend(Backend):
    """torch_npu's profiler, which leaves each window as a folder of raw data."""

    traits = BackendTraits(
        name="npu",
        title="Ascend NPU",
        platform="npu",
        runs_on_cann=True,
        matmul_alignment_bytes=256,
        allocator_variable="PYTORCH_NPU_ALLOC_CONF",
        graph_remedy=translatable("capture the step as a graph (torch.npu.NPUGraph, or torch.compile)"),
        short_float32="HF32",
        short_float32_code="torch.npu.matmul.allow_hf32 = True",
    )
    order = 10  # Before CUDA, which transfer_to_npu makes look available.
    needs_parsing = True
    torch_extension = "torch_npu"

    @classmethod
    def why_absent(cls, torch: Any) -> str | None:
        """Return None if torch_npu sees an NPU, and else the cause and the remedy. A broken torch_npu is an error."""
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
        """Return the functions that open and close an MSTX range, in the domain ``Module`` where there are domains."""
        import torch

        mstx = torch.npu.mstx
        domain = {}
        if "domain" in inspect.signature(mstx.range_start).parameters:
            domain["domain"] = "Module"

        def start(label: str) -> int:
            return mstx.range_start(label, **domain)

        def end(range_id: int) -> None:
            if range_id:
                mstx.range_end(range_id, **domain)

        return start, end

    @classmethod
    def allocator(cls) -> Any:
        """Return ``torch.npu``, or None until torch_npu has been imported."""
        import torch

        return getattr(torch, "npu", None)

    @classmethod
    def is_history_on(cls) -> bool:
        """Return whether the allocator is keeping a history."""
        import torch_npu

        return bool(getattr(torch_npu._C, "_npu_isHistoryEnabled", super().is_history_on)())

    def create_profiler(self) -> Any:
        """Return torch_npu's profiler, or raise where it would record nothing that can be read."""
        from torch_npu import profiler

        from npuprof_nb.capture.parsing import require_msprof

        require_msprof()
        # Creating this handler is what sets the output folder. It takes only a str.
        if profiler.tensorboard_trace_handler(dir_name=str(self.folder)) is None:
            raise CaptureError(
                f"This torch_npu refuses the folder {self.folder.parent}. Pass --dir a path made of letters, digits, "
                "spaces and . _ - only."
            )
        create = partial(
            profiler.profile,
            activities=[getattr(profiler.ProfilerActivity, name) for name in activity_names(self.options)],
            schedule=_torch_npu_schedule(self.options.schedule),
            on_trace_ready=self._window_closed,
            **recording_switches(self.options),
            experimental_config=_experimental_config(self.options),
        )
        on_card = ProfilerOnCard(create, self.options.schedule)
        if not getattr(on_card.profiler.prof_if, "_is_env_valid", True):
            on_card.profiler.stopped = True  # Or it would stop itself, noisily, when collected
            raise CaptureError(
                "torch_npu has turned its profiler off, because PROFILING_MODE or PROFILER_SAMPLECONFIG is set. "
                "Unset both and restart Python."
            )
        return on_card

    def rivals(self) -> list[Any]:
        """Return the profiler classes of torch_npu and of torch."""
        return [type(self.profiler.profiler), sys.modules["torch"].autograd.profiler.profile]

    def _window_closed(self, _: Any) -> None:
        """Add the newest folder that torch_npu has made since the last window, if it made any."""
        new_folders = set(self.folder.glob(WINDOW_PATTERN)) - set(self.windows)
        if new_folders:
            self.windows.append(max(new_folders))

    def synchronize(self) -> None:
        """Wait for the work that is queued on the model's card."""
        import torch

        with self.profiler.selected():
            torch.npu.synchronize()

    def device(self) -> str | None:
        """Return the name of the model's card, or None if it does not answer."""
        import torch

        with suppress(Exception), self.profiler.selected():  # Only a label, which must not cost the capture.
            return torch.npu.get_device_name() or None
        return None

    def versions(self) -> dict[str, str]:
        """Return the versions of torch and torch_npu."""
        import torch_npu

        return super().versions() | {"torch_npu": str(torch_npu.__version__)}

    def notes(self) -> list[Note]:
        """Return notes on cards that were not profiled, and on the environment."""
        return self.profiler.notes() + self._notes_on_environment()

    def _notes_on_environment(self) -> list[Note]:
        """Return a note on an environment variable that adds free time, if one is set."""
        if os.environ.get("ASCEND_LAUNCH_BLOCKING") == "1":
            text = tr("ASCEND_LAUNCH_BLOCKING=1 made the host wait for every kernel, which adds free time.")
            return [Note("launch_blocking", text)]
        if os.environ.get("TASK_QUEUE_ENABLE") == "0":
            text = tr(
                "The task queue was off (TASK_QUEUE_ENABLE=0, which torch_npu sets in notebooks), so a "
                "script may show less free time."
            )
            return [Note("task_queue_off", text)]
        return super().notes()


BACKEND = NpuBackend
