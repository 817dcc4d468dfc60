"""The CPU, through torch.profiler. A device that torch.profiler also records can build on this backend."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from npuprof_nb.capture.backends.base import Backend, recording_switches
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.schedule import position


class CpuBackend(Backend):
    traits = BackendTraits(name="cpu", title="CPU", platform="cpu", has_device=False)
    order = 100

    @classmethod
    def why_absent(cls, torch: Any) -> str | None:
        return None

    @classmethod
    def why_unusable(cls) -> str | None:
        if "torch_npu.contrib.transfer_to_npu" not in sys.modules:
            return None
        return (
            "transfer_to_npu has redirected CUDA and torch.profiler to the NPU. "
            "Use --backend npu, or restart Python without importing transfer_to_npu."
        )

    def activities(self) -> list[Any]:
        """Return what torch.profiler is to record."""
        import torch

        return [torch.profiler.ProfilerActivity.CPU]

    def create_profiler(self) -> Any:
        import torch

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
        """Return what torch.profiler is to do during a step."""
        import torch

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


BACKEND = CpuBackend
