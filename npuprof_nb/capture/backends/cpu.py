"""The CPU, through torch.profiler. A device that torch.profiler also records can build on this backend."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from npuprof_nb.capture.backends.base import Backend, recording_switches
from npuprof_nb.capture.backends.gloo_threads import wait_for_gloo
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.schedule import position


class CpuBackend(Backend):
    """torch.profiler, which exports each window as a trace in a folder of its own."""

    traits = BackendTraits(name="cpu", title="CPU", platform="cpu", has_device=False)
    order = 100  # Last, since it is always present.

    @classmethod
    def why_absent(cls, torch: Any) -> str | None:
        """Return None, since every machine has a CPU."""
        return None

    @classmethod
    def why_unusable(cls) -> str | None:
        """Return the cause and the remedy, if transfer_to_npu has taken torch.profiler over."""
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
        """Return a torch.profiler that follows the schedule, unless one is running already."""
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
        current = position(self.options.schedule, step)
        if current.phase == "idle":
            return actions.NONE
        if current.phase == "warmup":
            return actions.WARMUP
        window_goes_on = position(self.options.schedule, step + 1) == current
        if window_goes_on:
            return actions.RECORD
        return actions.RECORD_AND_SAVE

    def _window_closed(self, profiler: Any) -> None:
        """Export the window. It counts only if its trace was written.

        A failure goes to the session's log. Raised, it would leave torch.profiler halfway between two states.
        """
        window = self.folder / f"window_{len(self.windows)}"
        trace = window / "trace.json"
        try:
            window.mkdir()
            profiler.export_chrome_trace(str(trace))
        except (OSError, RuntimeError) as error:
            print(f"[ERROR] {error}")
            return
        if trace.is_file():
            self.windows.append(window)

    def synchronize(self) -> None:
        """Do nothing, since the CPU queues no work."""

    def settle(self) -> None:
        """Let Gloo's threads end the ranges of the collectives that are done."""
        wait_for_gloo()

    def device(self) -> str | None:
        """Return None, since there is no chip to name."""
        return None


BACKEND = CpuBackend
