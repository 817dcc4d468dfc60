"""What the recorder needs of a profiler, and which profiler to use."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from npuprof_nb.errors import CaptureError
from npuprof_nb.model.options import CaptureOptions


class Backend(ABC):
    """One run of a profiler, which adds a folder to `windows` each time it closes a window."""

    name: str

    def __init__(self, options: CaptureOptions, folder: Path) -> None:
        self.options = options
        self.folder = folder
        self.windows: list[Path] = []
        self.profiler = self.create_profiler()

    @abstractmethod
    def create_profiler(self) -> Any:
        """An object with ``start``, ``step`` and ``stop`` that follows the schedule."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that is queued on the device."""

    @abstractmethod
    def device(self) -> str | None:
        """The name of the chip."""

    def rivals(self) -> list[Any]:
        """The profiler classes that must not start while this one runs."""
        return [type(self.profiler), sys.modules["torch"].autograd.profiler.profile]

    def versions(self) -> dict[str, str]:
        return {"torch": str(sys.modules["torch"].__version__)}

    def notes(self) -> list[str]:
        """What about this process skews the figures."""
        return []


def recording_switches(options: CaptureOptions) -> dict[str, bool]:
    """The arguments that torch.profiler, torch_npu and dynamic_profile have in common."""
    preset = options.preset
    switches = {"record_shapes": preset.shapes, "with_stack": preset.stack, "profile_memory": preset.memory}
    return switches | {"with_flops": options.with_flops, "with_modules": options.with_modules}


def experimental_settings(options: CaptureOptions) -> dict[str, Any]:
    """torch_npu's experimental options, with names in place of its constants."""
    level = options.preset.profiler_level
    passed_on = ("l2_cache", "op_attr", "record_op_args", "gc_detect_threshold", "data_simplification")
    return {
        "profiler_level": level,
        "aic_metrics": "AiCoreNone" if level == "Level0" else options.metrics or "PipeUtilization",
        "export_type": ["text", "db"] if options.export == "both" else options.export,
        **{name: getattr(options, name) for name in passed_on},
    }


def global_rank() -> int | None:
    """None outside a distributed job. LOCAL_RANK would pick one process on every node."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else None


def resolve_backend(asked: str) -> str:
    """``npu``, ``cuda`` or ``cpu``. One that was asked for and is absent is an error."""
    torch = _import_torch()
    if asked in ("cuda", "cpu") and "torch_npu.contrib.transfer_to_npu" in sys.modules:
        raise CaptureError(
            f"The {asked} backend was asked for, but transfer_to_npu has redirected CUDA and torch.profiler to "
            "the NPU. Use --backend npu, or restart Python without importing transfer_to_npu."
        )
    if asked == "cpu":
        return asked
    # The NPU comes first, because transfer_to_npu makes CUDA look available.
    if asked in ("auto", "npu") and _has_npu(torch, asked):
        return "npu"
    if torch.cuda.is_available():
        return "cuda"
    if asked == "cuda":
        raise CaptureError(
            f"The cuda backend was asked for, but torch {torch.__version__} has no CUDA device here. "
            "Check the driver and the torch build, or use --backend auto."
        )
    return "cpu"


def _import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except Exception as error:  # torch imports torch_npu, which fails in many ways without CANN.
        raise CaptureError(
            f"Capturing needs torch, which cannot be imported: {error}. Install it, and on an Ascend host source "
            "CANN's set_env.sh before starting Python. Loading a profile works without torch."
        ) from error


def _has_npu(torch: Any, asked: str) -> bool:
    problem = "torch_npu is not installed"
    if "torch_npu" in sys.modules or importlib.util.find_spec("torch_npu"):
        try:
            importlib.import_module("torch_npu")
        except Exception as error:  # A broken installation must not pass for a machine without an NPU.
            raise CaptureError(
                f"torch_npu is installed but cannot be imported: {error}. Source CANN's set_env.sh before starting "
                "Python, or use --backend cpu."
            ) from error
        if torch.npu.is_available():
            return True
        problem = "torch_npu finds no NPU (see npu-smi info and ASCEND_RT_VISIBLE_DEVICES)"
    if asked == "npu":
        raise CaptureError(f"The npu backend was asked for, but {problem}. Mend that, or use --backend auto.")
    return False
