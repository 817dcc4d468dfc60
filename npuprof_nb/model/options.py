"""Levels, the schedule and the capture options."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, did_you_mean, whole_number
from npuprof_nb.model.backends import KNOWN_BACKENDS, BackendTraits
from npuprof_nb.model.schedule import Schedule

DEFAULT_LEVEL = "L0"
DEFAULT_DIR = "./npu-profiling"
BACKENDS = ("auto", *KNOWN_BACKENDS)
PROFILER_LEVELS = ("Level0", "Level1", "Level2")
METRICS = (
    *("PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB", "MemoryAccess"),
    *("L2Cache", "ResourceConflictRatio"),
)


@dataclass(frozen=True)
class Level:
    """What one of the kit's presets records."""

    profiler_level: str
    host: bool = False
    shapes: bool = False
    stack: bool = False
    memory: bool = False


# L2 is deliberately not torch_npu's Level2, which adds only runtime and AI CPU detail.
LEVELS = {
    "L0": Level("Level0"),
    "L1": Level("Level1", host=True, shapes=True),
    "L2": Level("Level1", host=True, shapes=True, stack=True, memory=True),
}


def _option(help: str, default: object = None, *, npu_only: bool = False, **flag: object) -> Any:
    """A field that is also a flag. Without choices or a type it is a switch."""
    return field(default=default, metadata={"help": help, "npu_only": npu_only, "flag": flag})


@dataclass(frozen=True)
class CaptureOptions:
    """The checked arguments of one capture. None leaves a choice to the level."""

    level: str = _option(
        "L0 (the default) records the device only; L1 adds host operators, shapes and counters; "
        "L2 adds call stacks and memory",
        DEFAULT_LEVEL,
        choices=tuple(LEVELS),
    )
    schedule: Schedule | None = None
    dir: str | os.PathLike[str] = _option(
        f"where each capture gets a fresh folder (default {DEFAULT_DIR})", DEFAULT_DIR, type=str, metavar="PATH"
    )
    backend: str = _option("auto (the default) takes the first that is present", "auto", choices=BACKENDS)
    step: str = _option(
        "what ends a step: prof.step(), or an optimizer's step; auto (the default) takes the first if the code has it",
        "auto",
        choices=("auto", "manual", "optimizer"),
    )
    ranks: str | int | Iterable[int] | None = _option(
        "the global ranks to record, such as 0,4-7 or all", type=str, metavar="RANKS"
    )
    host: bool | None = _option("record host operators (CPU activity)")
    shapes: bool | None = _option("record operators' input shapes")
    stack: bool | None = _option("record Python call stacks")
    memory: bool | None = _option("record allocations")
    modules: bool = _option("mark every nn.Module call with its class and attribute path", False)
    with_modules: bool = _option("let the profiler itself record the module hierarchy", False)
    with_flops: bool = _option("let the profiler estimate operators' FLOPs", False)
    profiler_level: str | None = _option(
        "torch_npu's own level, in place of the one that --level implies", npu_only=True, choices=PROFILER_LEVELS
    )
    metrics: str | None = _option(
        "the group of AI Core counters (default PipeUtilization)", npu_only=True, choices=METRICS
    )
    export: str = _option("the files to write (default text)", "text", npu_only=True, choices=("text", "db", "both"))
    l2_cache: bool = _option("record L2 cache hit rates", False, npu_only=True)
    op_attr: bool = _option("record operators' attributes; needs the db export", False, npu_only=True)
    record_op_args: bool = _option("record operators' arguments, for AOE tuning", False, npu_only=True)
    gc_detect_threshold: float | None = _option(
        "record garbage collections that take at least this long", npu_only=True, type=float, metavar="MS"
    )
    data_simplification: bool = _option("delete msprof's own exports after parsing (the default)", True, npu_only=True)

    def __post_init__(self) -> None:
        for option in FLAG_FIELDS:
            value, flag = getattr(self, option.name), option.metadata["flag"]
            if value is None and option.default is None:
                continue
            if "choices" in flag:
                object.__setattr__(self, option.name, choose(option.name, value, flag["choices"]))
            elif not flag and not isinstance(value, bool):
                raise OptionError(f"{option.name} must be True or False, not {value!r}.")
        object.__setattr__(self, "ranks", _ranks(self.ranks))
        if not isinstance(self.schedule, Schedule | None):
            raise OptionError(
                "schedule must be an npuprof_nb.Schedule, such as Schedule(skip_first=5, active=3), "
                f"not {self.schedule!r}."
            )
        if not isinstance(self.dir, str | os.PathLike) or not os.fspath(self.dir):
            raise OptionError(f"dir must be the path of a folder, not {self.dir!r}.")
        threshold = self.gc_detect_threshold
        if threshold is not None and (
            isinstance(threshold, bool) or not isinstance(threshold, int | float) or not threshold >= 0
        ):
            raise OptionError(f"gc_detect_threshold must be a number of milliseconds, not {threshold!r}.")
        self._refuse_conflicts()

    @classmethod
    def of(cls, **options: Any) -> CaptureOptions:
        """The options from keywords, with a hint for a misspelt one."""
        known = [option.name for option in fields(cls)]
        for name in options.keys() - set(known):
            hint = did_you_mean(name, known)
            if name in (each.name for each in fields(Schedule)):
                hint = f" Pass schedule=npuprof_nb.Schedule({name}=...)."
            raise OptionError(f"{name} is not a capture option.{hint}")
        return cls(**options)

    def _needing_host(self) -> list[str]:
        needing = [
            name
            for name in ("shapes", "stack", "memory", "modules", "with_modules", "with_flops")
            if getattr(self, name)
        ]
        return needing + ["gc_detect_threshold"] * (self.gc_detect_threshold is not None)

    def _refuse_conflicts(self) -> None:
        if self.host is False and (needing := self._needing_host()):
            raise OptionError(
                f"{flag_name(needing[0])} needs host activity, which --no-host turns off. Drop one of them."
            )
        if self.metrics and self.preset.profiler_level == "Level0":
            raise OptionError("--metrics needs counters, which Level0 does not record. Add --level L1.")
        if self.op_attr and self.export == "text":
            raise OptionError("--op-attr is written only to the database. Add --export db or --export both.")
        if self.backend != "auto":
            self.check_backend(KNOWN_BACKENDS[self.backend])

    def check_backend(self, backend: BackendTraits) -> None:
        """Refuse what this backend would silently ignore."""
        changed = [
            each.name for each in FLAG_FIELDS if each.metadata["npu_only"] and getattr(self, each.name) != each.default
        ]
        if not backend.runs_on_cann and changed:
            raise OptionError(
                f"{flag_name(changed[0])} is an option of torch_npu, but the backend is {backend.name}. Drop it."
            )
        if not backend.has_device and self.host is False:
            raise OptionError(
                f"On the {backend.name} backend there is only host activity, so --no-host would record nothing."
            )

    @property
    def preset(self) -> Level:
        """What is recorded: the level, as changed by the other options."""
        level = LEVELS[self.level]
        host = (level.host or bool(self._needing_host())) if self.host is None else self.host
        chosen = {name: getattr(self, name) for name in ("shapes", "stack", "memory")}
        switches = {name: host and getattr(level, name) if value is None else value for name, value in chosen.items()}
        return Level(self.profiler_level or level.profiler_level, host, **switches)

    def records_rank(self, rank: int) -> bool:
        return self.ranks == "all" or rank in (self.ranks if isinstance(self.ranks, tuple) else (0,))


FLAG_FIELDS = [option for option in fields(CaptureOptions) if option.metadata]


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_endless_loop(options: CaptureOptions) -> None:
    """Refuse what conflicts with running a cell once for each step."""
    if options.schedule and options.schedule.repeat == 0:
        raise OptionError("With --loop, --repeat 0 would never end. Give the number of windows.")
    if options.step == "optimizer":
        raise OptionError(
            "With --loop each run of the cell is a step, so --step optimizer cannot apply. Drop one of them."
        )


def _ranks(given: object) -> str | tuple[int, ...] | None:
    if given is None or (isinstance(given, str) and given == "all"):
        return given
    if isinstance(given, str):
        spans = [re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", part) for part in given.split(",")]
        listed = [
            rank for span in spans if span and all(spans) for rank in range(int(span[1]), int(span[2] or span[1]) + 1)
        ]
    else:
        listed = [whole_number("ranks", rank, 0) for rank in (given if isinstance(given, Iterable) else [given])]
    if not listed:
        raise OptionError(f"ranks must be all, or list at least one rank, as in 0,4-7. It is {given!r}.")
    return tuple(sorted(set(listed)))
