"""The torch_npu profiler. It prints its errors instead of raising them, so nothing here trusts a call."""

from __future__ import annotations

import inspect
import os
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch
import torch_npu
from torch_npu import profiler

from npuprof_nb.capture.backends.base import Backend, experimental_settings, recording_switches
from npuprof_nb.capture.parsing import require_msprof
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.options import CaptureOptions


def _experimental_config(options: CaptureOptions) -> Any:
    """Generations of torch_npu are told apart by signature, since version numbers do not tell."""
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
    name = "npu"

    def create_profiler(self) -> Any:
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
        torch.npu.synchronize()

    def device(self) -> str | None:
        with suppress(Exception):  # Only a label, and a device in trouble must not cost the capture.
            return torch.npu.get_device_name() or None
        return None

    def versions(self) -> dict[str, str]:
        return super().versions() | {"torch_npu": str(torch_npu.__version__)}

    def notes(self) -> list[str]:
        if os.environ.get("ASCEND_LAUNCH_BLOCKING") == "1":
            return ["ASCEND_LAUNCH_BLOCKING=1 made the host wait for every kernel, which adds free time."]
        if os.environ.get("TASK_QUEUE_ENABLE") == "0":
            return [
                "The task queue was off (TASK_QUEUE_ENABLE=0, which torch_npu sets in notebooks), "
                "so a script may show less free time."
            ]
        return []
