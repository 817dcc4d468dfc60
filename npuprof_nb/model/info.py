"""What is known of a capture apart from its tables."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Info:
    """What was captured. Whatever the files do not say is None.

    Attributes
    ----------
    path
        The file or folder that was read.
    format
        The format of the files, such as ``ascend-text`` or ``kineto``.
    backend
        ``npu``, ``cuda`` (ROCm too) or ``cpu``. On ``cpu``, operators' self time stands in for kernels.
    device
        The name of the chip.
    rank
        The global rank of the process.
    world_size
        The number of ranks in the job.
    versions
        Software versions by name.
    steps
        The number of whole steps recorded.
    level
        The kit's preset, where the kit made the capture.
    profiler_level
        The vendor's level, such as ``Level1``.
    simulated
        True where the figures come from a generator and not from hardware.
    cut_off
        True where the trace that gives the kernels ends early.
    metadata
        torch_npu's profiler_metadata: its tuning variables, the parallel layout, and what the user added. For a
        database or a Kineto trace, also the host's name.
    """

    path: Path
    format: str
    backend: str
    device: str | None = None
    rank: int | None = None
    world_size: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    steps: int | None = None
    level: str | None = None
    profiler_level: str | None = None
    simulated: bool = False
    cut_off: bool = False
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)
