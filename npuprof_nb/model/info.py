"""What is known of a capture apart from its tables."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SNAPSHOT_FORMAT = "snapshot"


@dataclass(frozen=True, kw_only=True)
class Origin:
    """How a profile came to its reader, which decides what that reader can do about anything that it lacks.

    Attributes
    ----------
    settings
        Whether the profiler was set to record ``host``, ``shapes``, ``stacks``, ``memory``, ``metrics`` and
        ``l2_cache``. What the files do not say is left out.
    absent_files
        The vendor's files that are not among those that were read.
    is_job_summary
        True for a rank of msprof-analyze's output.
    is_reloaded, is_redacted
        True for the profile in a saved file, and for one without what is private.
    """

    settings: dict[str, bool] = field(default_factory=dict)
    absent_files: tuple[str, ...] = ()
    is_job_summary: bool = False
    is_reloaded: bool = False
    is_redacted: bool = False

    @property
    def is_received(self) -> bool:
        """Whether the reader is taken to have neither the job nor the capture's files."""
        return self.is_reloaded or self.is_redacted


@dataclass(frozen=True, kw_only=True)
class Info:
    """What was captured. Get it from `Profile.info`. Whatever the files do not say is None.

    Attributes
    ----------
    path : Path
        The file or folder that was read.
    format : str
        ``ascend-text``, ``ascend-db``, ``msprof``, ``kineto``, ``nsight``, ``mindspore-cpu``, ``msmonitor``,
        ``snapshot`` for the allocator's alone, or ``perfetto`` for the kit's own trace. A saved file keeps the format
        of its original.
    backend : str
        ``npu``, ``cuda`` (ROCm too) or ``cpu``. On ``cpu``, operators' self time stands in for kernels. A snapshot
        that does not show whose it is has ``accelerator``.
    device : str or None
        The name of the chip.
    rank : int or None
        The global rank of the process.
    world_size : int or None
        The number of ranks in the job.
    versions : dict
        Software versions by name. It has ``mindspore`` for a profile of MindSpore's.
    steps : int or None
        The number of whole steps recorded.
    level : str or None
        The kit's preset, ``L0``, ``L1`` or ``L2``, where the kit made the capture.
    name : str or None
        The label that the capture was given with ``--name``.
    profiler_level : str or None
        The vendor's level, such as ``Level1``.
    simulated : bool
        True where the figures come from a generator and not from hardware.
    cut_off : bool
        True where the trace that gives the kernels ends early.
    metadata : dict
        torch_npu's profiler_metadata: its tuning variables, the parallel layout, and what the user added. For a
        database or a Kineto trace, also the host's name.
    origin : object
        What the kit needs in order to fit its remedies to this profile. Its fields may change in any release.

    Examples
    --------
    >>> import npuprof_nb
    >>> info = npuprof_nb.sample().info
    >>> info.device, info.level, info.steps
    ('Ascend910B3', 'L2', 3)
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
    name: str | None = None
    origin: Origin = field(default_factory=Origin, repr=False, compare=False)
