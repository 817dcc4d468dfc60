"""What the recorder needs of a profiler, and what several profilers share."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from npuprof_nb.capture.stepping.follower import StepFollower
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note

if TYPE_CHECKING:  # The options list the backends, so they are imported after them.
    from npuprof_nb.model.options import CaptureOptions

MODULE_PREFIX = "nn.Module: "
# A function that opens a range with a label, and one that closes it, given what the first returned.
DeviceMarks = tuple[Callable[[str], Any], Callable[[Any], None]]


class Backend(ABC):
    """One run of a profiler, which adds a folder to `windows` each time it closes a window.

    Attributes
    ----------
    traits
        What readers, rules and views may know of this kind of device.
    order
        ``auto`` takes the lowest that is present, among those of the framework that the process uses.
    framework
        The package whose work it records.
    waits_each_step
        True where a step's work is told by its time alone, so that each recorded step must wait for it.
    needs_parsing
        True where a window holds only raw data until it is parsed.
    torch_extension
        The package that adds this kind of device to torch, if torch does not know it by itself.
    """

    traits: ClassVar[BackendTraits]
    order: ClassVar[int]
    framework: ClassVar[str] = "torch"
    waits_each_step: ClassVar[bool] = False
    needs_parsing: ClassVar[bool] = False
    torch_extension: ClassVar[str | None] = None

    def __init__(self, options: CaptureOptions, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.windows: list[Path] = []
        self.profiler = self.create_profiler()

    @classmethod
    @abstractmethod
    def why_absent(cls, torch: Any) -> str | None:
        """Return None if this process has such a device, and else the cause and the remedy.

        `torch` is None for a backend of another framework.
        """

    @classmethod
    def for_this_process(cls) -> type[Backend]:
        """Return the backend that records, where the framework's settings choose among several."""
        return cls

    @classmethod
    def why_unusable(cls) -> str | None:
        """Return the cause and the remedy, if something in this process keeps it from being asked for by name."""
        return None

    @classmethod
    def device_marks(cls) -> DeviceMarks:
        """Return the functions that mark a module's call for the vendor's own tool, such as msprof or Nsight."""
        return lambda label: None, lambda opened: None

    @classmethod
    def allocator(cls) -> Any:
        """Return the module whose allocator can keep a history, such as ``torch.npu``, or None if there is none."""
        return None

    @classmethod
    def is_history_on(cls) -> bool:
        """Return whether the allocator is keeping a history. A card must be open.

        A snapshot enters itself into a history that is on, which tells in a release that has no function for asking.
        """
        return any(cls.allocator().memory._snapshot()["device_traces"])

    @classmethod
    def step_follower(cls) -> type[StepFollower]:
        """Import and return the class that ends steps in this framework. That can take seconds."""
        from npuprof_nb.capture.stepping.torch_steps import TorchSteps

        return TorchSteps

    @abstractmethod
    def create_profiler(self) -> Any:
        """Return an object with ``start``, ``step`` and ``stop`` that follows the schedule."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that is queued on the device."""

    @abstractmethod
    def device(self) -> str | None:
        """Return the name of the chip, if it is known."""

    def settle(self) -> None:  # noqa: B027
        """Wait for whatever on the host must end before the profiler may close a window."""

    def rivals(self) -> list[Any]:
        """Return the profiler classes that must not start while this one runs."""
        return [type(self.profiler), sys.modules["torch"].autograd.profiler.profile]

    def versions(self) -> dict[str, str]:
        """Return the version of each package that takes part in the capture."""
        return {"torch": str(sys.modules["torch"].__version__)}

    def notes(self) -> list[Note]:
        """Return a note on whatever in this process skews the figures."""
        if self.options.backend == "auto" and sys.modules.get("mindspore"):
            text = tr("MindSpore is imported too, but only torch was recorded. For MindSpore, use --backend mindspore.")
            return [Note("other_framework", text)]
        return []


def recording_switches(options: CaptureOptions) -> dict[str, bool]:
    """Return the arguments that torch.profiler, torch_npu and dynamic_profile have in common."""
    preset = options.preset
    return {
        "record_shapes": preset.shapes,
        "with_stack": preset.stack,
        "profile_memory": preset.memory,
        "with_flops": options.with_flops,
        "with_modules": options.with_modules,
    }


def has_process_group() -> bool:
    """Return whether this process has joined a distributed job."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def global_rank() -> int | None:
    """Return this process's rank in its whole job, or None outside a distributed job.

    LOCAL_RANK is of no use here, since it would pick one process on every node.
    """
    if has_process_group():
        return int(sys.modules["torch.distributed"].get_rank())
    rank = os.environ.get("RANK", "")
    if communication := sys.modules.get("mindspore.communication"):
        if communication.GlobalComm.INITED:
            return int(communication.get_rank())
        rank = rank or os.environ.get("RANK_ID", "")  # msrun sets it.
    if rank.isdecimal():
        return int(rank)
    return None


def world_size() -> int | None:
    """Return the number of ranks in this process's torch job, or None outside one."""
    if has_process_group():
        return int(sys.modules["torch.distributed"].get_world_size())
    size = os.environ.get("WORLD_SIZE", "")
    if size.isdecimal():
        return int(size)
    return None
