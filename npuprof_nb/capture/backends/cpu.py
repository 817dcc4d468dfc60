"""torch.profiler, for CUDA and for the CPU."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from npuprof_nb.capture.backends.base import Backend, recording_switches
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.schedule import position


class CpuBackend(Backend):
    name = "cpu"

    def activities(self) -> list[Any]:
        return [torch.profiler.ProfilerActivity.CPU]

    def create_profiler(self) -> Any:
        if torch.autograd._profiler_enabled():
            raise CaptureError("torch.profiler is already running, and two cannot run at once. Stop that one first.")
        # The kit exports each window as it closes, so nothing is lost.
        warnings.filterwarnings("ignore", message=".*Profiler clears events at the end of each cycle")
        return torch.profiler.profile(
            activities=self.activities(),
            schedule=self._action,
            on_trace_ready=self._window_closed,
            **recording_switches(self.options),
        )

    def _action(self, step: int) -> Any:
        actions = torch.profiler.ProfilerAction
        now, following = (position(self.options.schedule, number) for number in (step, step + 1))
        if now[1] == "active":
            return actions.RECORD if following == now else actions.RECORD_AND_SAVE
        return actions.WARMUP if now[1] == "warmup" else actions.NONE

    def _window_closed(self, profiler: Any) -> None:
        window = self.folder / f"window_{len(self.windows)}"
        window.mkdir()
        trace = window / "trace.json"
        profiler.export_chrome_trace(str(trace))
        if trace.is_file():
            self.windows.append(window)

    def synchronize(self) -> None:
        pass

    def device(self) -> str | None:
        return None


class CudaBackend(CpuBackend):
    name = "cuda"

    def activities(self) -> list[Any]:
        return [*(super().activities() if self.options.preset.host else []), torch.profiler.ProfilerActivity.CUDA]

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def device(self) -> str | None:
        return torch.cuda.get_device_name()
