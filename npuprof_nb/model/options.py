"""The levels, and the options of a capture with their checks.

Each option is declared once, as a field of `CaptureOptions`. Its flag, its ``%config`` setting and its widget in the
panel are made from that field.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, is_path, shown_in_language, suggestion, whole_numbers
from npuprof_nb.model.backends import KNOWN_BACKENDS, BackendTraits
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.schedule import Schedule

DEFAULT_LEVEL = "L0"
DEFAULT_DIR = "./npu-profiling"
BACKENDS = ("auto", *KNOWN_BACKENDS)
STEP_KINDS = ("auto", "manual", "optimizer", "forward")
PROFILER_LEVELS = ("Level0", "Level1", "Level2")
METRICS = (
    "PipeUtilization",
    "ArithmeticUtilization",
    "Memory",
    "MemoryL0",
    "MemoryUB",
    "MemoryAccess",
    "L2Cache",
    "ResourceConflictRatio",
)
LONGEST_NAME = 80
# The options that also apply where only a snapshot is taken. All others are a profiler's.
HISTORY_OPTIONS = ("dir", "name", "backend", "step", "ranks")
SWITCHES_NEEDING_HOST = ("shapes", "stack", "memory", "modules", "with_modules", "with_flops")
# One rank, or a range such as 4-7. The limit on digits keeps a mistyped range from filling the memory.
_RANK_SPAN = re.compile(r"\s*(?P<first>\d{1,6})(?:-(?P<last>\d{1,6}))?\s*")
_COMMA = re.compile("[,\N{FULLWIDTH COMMA}]")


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
    """Return a field that is also a flag. `flag` holds keywords for argparse, and without any it is a switch."""
    return field(default=default, metadata={"help": help, "npu_only": npu_only, "flag": flag})


@dataclass(frozen=True)
class CaptureOptions:
    """The checked arguments of one capture. None leaves a choice to the level."""

    level: str = _option(
        translatable(
            "L0 (the default) records the device only; L1 adds host operators, shapes and counters; "
            "L2 adds call stacks and memory"
        ),
        DEFAULT_LEVEL,
        choices=tuple(LEVELS),
    )
    schedule: Schedule | None = None
    dir: str | os.PathLike[str] = _option(
        translatable("where each capture gets a fresh folder (default ./npu-profiling)"),
        DEFAULT_DIR,
        type=str,
        metavar="PATH",
    )
    name: str | None = _option(
        translatable("a label for the capture, which its folder, its summary and comparisons show"),
        type=str,
        metavar="TEXT",
    )
    backend: str = _option(translatable("auto (the default) takes the first that is present"), "auto", choices=BACKENDS)
    step: str = _option(
        translatable(
            "what ends a step: prof.step(), an optimizer's step, or a call of the outermost module; "
            "auto (the default) takes the first of these that the code has"
        ),
        "auto",
        choices=STEP_KINDS,
    )
    ranks: str | int | Iterable[int] | None = _option(
        translatable("the global ranks to record, such as 0,4-7 or all"), type=str, metavar="RANKS"
    )
    host: bool | None = _option(translatable("record host operators (CPU activity)"))
    shapes: bool | None = _option(translatable("record operators' input shapes"))
    stack: bool | None = _option(translatable("record Python call stacks"))
    memory: bool | None = _option(translatable("record allocations"))
    modules: bool = _option(translatable("mark every nn.Module call with its class and attribute path"), False)
    with_modules: bool = _option(translatable("let the profiler itself record the module hierarchy"), False)
    with_flops: bool = _option(translatable("let the profiler estimate operators' FLOPs"), False)
    profiler_level: str | None = _option(
        translatable("torch_npu's own level, in place of the one that --level implies"),
        npu_only=True,
        choices=PROFILER_LEVELS,
    )
    metrics: str | None = _option(
        translatable("the group of AI Core counters (default PipeUtilization)"),
        npu_only=True,
        choices=METRICS,
        metavar="GROUP",
    )
    export: str = _option(
        translatable("the files to write (default text)"), "text", npu_only=True, choices=("text", "db", "both")
    )
    l2_cache: bool = _option(translatable("record L2 cache hit rates"), False, npu_only=True)
    op_attr: bool = _option(translatable("record operators' attributes; needs the db export"), False, npu_only=True)
    record_op_args: bool = _option(translatable("record operators' arguments, for AOE tuning"), False, npu_only=True)
    gc_detect_threshold: float | None = _option(
        translatable("record garbage collections that take at least this long"), npu_only=True, type=float, metavar="MS"
    )
    data_simplification: bool = _option(
        translatable("delete msprof's own exports after parsing (the default)"), True, npu_only=True
    )
    snapshot: bool = _option(
        translatable("record the allocator's history throughout, and keep it if memory runs out"), False
    )

    def __post_init__(self) -> None:
        self._check_choices_and_switches()
        object.__setattr__(self, "ranks", _checked_ranks(self.ranks))
        if not isinstance(self.schedule, Schedule | None):
            raise OptionError(
                tr(
                    "schedule must be an npuprof_nb.Schedule, such as Schedule(skip_first=5, active=3), not {value}.",
                    value=shown_in_language(self.schedule),
                )
            )
        if not is_path(self.dir):
            raise OptionError(tr("dir must name a folder, not {value}.", value=shown_in_language(self.dir)))
        if self.name is not None and not _is_label(self.name):
            raise OptionError(
                tr(
                    "name must be one line of 1 to {most} characters, not {value}.",
                    most=LONGEST_NAME,
                    value=shown_in_language(self.name),
                )
            )
        threshold = self.gc_detect_threshold
        if threshold is not None and not _is_duration(threshold):
            raise OptionError(
                tr(
                    "gc_detect_threshold must be a number of milliseconds, 0 or more, not {value}.",
                    value=shown_in_language(threshold),
                )
            )
        self._refuse_conflicts()

    @classmethod
    def of(cls, **options: Any) -> CaptureOptions:
        """Return the options that a user's keywords give. The error for an unknown keyword has a hint."""
        known = [option.name for option in fields(cls)]
        if unknown := options.keys() - set(known):
            name = next(iter(unknown))
            raise OptionError(
                sentences(tr("{name} is not a capture option.", name=name), _hint_for_unknown(name, known))
            )
        return cls(**options)

    @property
    def preset(self) -> Level:
        """What is recorded: the level, as changed by the other options."""
        level = LEVELS[self.level]
        host = self.host
        if host is None:
            host = level.host or bool(self._needing_host())
        switches = {}
        for name in ("shapes", "stack", "memory"):
            is_on = getattr(self, name)
            if is_on is None:
                is_on = host and getattr(level, name)
            switches[name] = is_on
        return Level(self.profiler_level or level.profiler_level, host, **switches)

    def records_rank(self, rank: int) -> bool:
        """Return whether this global rank is to record. Unless `ranks` is given, only rank 0 is."""
        if self.ranks == "all":
            return True
        if isinstance(self.ranks, tuple):
            return rank in self.ranks
        return rank == 0

    def check_backend(self, backend: BackendTraits) -> None:
        """Refuse what this backend would silently ignore."""
        npu_only = [option for option in FLAG_FIELDS if option.metadata["npu_only"]]
        changed = [option.name for option in npu_only if getattr(self, option.name) != option.default]
        if not backend.runs_on_cann and changed:
            raise OptionError(
                tr(
                    "{flag} is only for an Ascend NPU, but the backend is {backend}. Drop it.",
                    flag=flag_name(changed[0]),
                    backend=backend.name,
                )
            )
        if not backend.has_device and self.host is False:
            raise OptionError(
                tr(
                    "On the {backend} backend there is only host activity, so --no-host would record nothing.",
                    backend=backend.name,
                )
            )
        turned_off = [name for name in ("stack", "memory") if getattr(self, name) is False]
        if not backend.has_device and self.snapshot and turned_off:
            raise OptionError(
                tr(
                    "On the {backend} backend --snapshot needs what {flag} turns off. Drop one of them.",
                    backend=backend.name,
                    flag=flag_name(f"no_{turned_off[0]}"),
                )
            )

    def _check_choices_and_switches(self) -> None:
        """Give each choice its proper spelling, and refuse a switch that is no bool."""
        for option in FLAG_FIELDS:
            value = getattr(self, option.name)
            if value is None and option.default is None:
                continue
            flag = option.metadata["flag"]
            is_switch = not flag
            if "choices" in flag:
                object.__setattr__(self, option.name, choose(option.name, value, flag["choices"]))
            elif is_switch and not isinstance(value, bool):
                raise OptionError(
                    tr("{what} must be True or False, not {value}.", what=option.name, value=shown_in_language(value))
                )

    def _needing_host(self) -> list[str]:
        """Return the names of the given options that work only with host activity."""
        names = [name for name in SWITCHES_NEEDING_HOST if getattr(self, name)]
        if self.gc_detect_threshold is not None:
            names.append("gc_detect_threshold")
        return names

    def _refuse_conflicts(self) -> None:
        needing_host = self._needing_host()
        if self.host is False and needing_host:
            raise OptionError(
                tr(
                    "{flag} needs host activity, which --no-host turns off. Drop one of them.",
                    flag=flag_name(needing_host[0]),
                )
            )
        if self.metrics and self.preset.profiler_level == "Level0":
            raise OptionError(tr("--metrics needs counters, which Level0 does not record. Add --level L1."))
        if self.op_attr and self.export == "text":
            raise OptionError(tr("--op-attr is written only to the database. Add --export db or --export both."))
        if self.backend != "auto":
            self.check_backend(KNOWN_BACKENDS[self.backend])


# Every option but the schedule, which has a flag for each of its numbers.
FLAG_FIELDS = [option for option in fields(CaptureOptions) if option.metadata]


def flag_name(name: str) -> str:
    """Return the flag for a keyword, such as ``--skip-first`` for ``skip_first``."""
    return "--" + name.replace("_", "-")


def refuse_endless_loop(options: CaptureOptions) -> None:
    """Refuse what conflicts with running a cell once for each step."""
    if options.schedule and options.schedule.repeat == 0:
        raise OptionError(tr("With --loop, --repeat 0 would never end. Give the number of windows."))
    if options.step in ("optimizer", "forward"):
        raise OptionError(
            tr(
                "With --loop each run of the cell is a step, so --step {step} cannot apply. Drop one of them.",
                step=options.step,
            )
        )


def _hint_for_unknown(name: str, known: list[str]) -> str:
    if name in (number.name for number in fields(Schedule)):
        return tr("Pass schedule=npuprof_nb.Schedule({name}=...).", name=name)
    return suggestion(name, known)


def _is_label(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and len(value) <= LONGEST_NAME and value.isprintable()


def _is_duration(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _checked_ranks(given: object) -> str | tuple[int, ...] | None:
    """Return None, ``all``, or the sorted ranks that a number, a list or a text such as ``0,4-7`` names."""
    if given is None:
        return None
    if isinstance(given, str):
        if given == "all":
            return given
        ranks = _ranks_in_text(given)
    else:
        ranks = whole_numbers("ranks", given, 0)
    if not ranks:
        raise OptionError(
            tr(
                "ranks must be all, or list at least one rank, as in 0,4-7. It is {value}.",
                value=shown_in_language(given),
            )
        )
    return tuple(sorted(set(ranks)))


def _ranks_in_text(text: str) -> list[int]:
    """Return the ranks in a text such as ``0,4-7``, or none if any part of it is malformed."""
    ranks: list[int] = []
    for part in _COMMA.split(text):
        span = _RANK_SPAN.fullmatch(part)
        if span is None:
            return []
        first = int(span["first"])
        last = int(span["last"] or first)
        if last < first:
            raise OptionError(
                tr("The range {first}-{last} in ranks runs backward. Write {last}-{first}.", first=first, last=last)
            )
        ranks.extend(range(first, last + 1))
    return ranks
