"""What is asked of a framework, and the snippet that answers it."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.language import listed, tr, tr_count, translatable
from npuprof_nb.model.options import CaptureOptions, flag_name
from npuprof_nb.model.plain_paths import is_plain_path
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import keywords_of

DEFAULT_METRICS = "PipeUtilization"
# How a launch script passes on the array of arguments that a snippet assigns.
ARRAY_IN_USE = '"${PROFILE_ARGS[@]}"'
# For a framework that cannot record a whole run, where no schedule is given.
_USUAL_SCHEDULE = Schedule(skip_first=5, active=3)
# Every framework follows these options, refuses them, or has a note of its own on them.
_ALWAYS_ANSWERED = {"level", "profiler_level", "schedule", "dir", "ranks", "backend", "metrics", "host"}
_LEVEL_SWITCHES = {
    "shapes": translatable("the shapes of host operators"),
    "stack": translatable("call stacks"),
    "memory": translatable("memory"),
}


@dataclass(frozen=True)
class Snippet:
    """A piece of a framework's configuration.

    Attributes
    ----------
    language
        ``python``, ``bash``, ``yaml`` or ``json``.
    where
        The sentence that says where the code goes.
    commands
        The shell commands that open the result.
    notes
        Where the capture will differ from what was asked for.
    """

    framework: str
    language: str
    where: str
    code: str
    commands: list[str]
    notes: list[str]

    @property
    def text(self) -> str:
        """What to paste: the code between comments on where it goes and how to open the result. JSON has none."""
        if self.language == "json":
            return self.code
        ending = [f"# {line}" for line in self._opening()]
        return "\n".join([f"# {self.where}", self.code, *ending])

    @property
    def remarks(self) -> list[str]:
        """The lines to show beside `text`: the notes, and what it has no comments for."""
        notes = [tr("Note: {note}", note=note) for note in self.notes]
        if self.language == "json":
            return [self.where, *notes, *self._opening()]
        return notes

    def _opening(self) -> list[str]:
        return [tr("After the run, open the result:"), *(f"  {command}" for command in self.commands)]


@dataclass(frozen=True, kw_only=True)
class Framework:
    """One way of configuring a profiler.

    Attributes
    ----------
    title
        What to call it in a sentence. Give it to `tr`, as also `takes`.
    takes
        What its snippet is, for a list.
    keys
        The capture options that it has keys for, besides the level, the schedule, the folder and the ranks.
    metrics
        The groups of counters that it can record.
    """

    name: str
    title: str
    takes: str
    aliases: tuple[str, ...] = ()
    keys: tuple[str, ...]
    metrics: tuple[str, ...] = (DEFAULT_METRICS,)
    write: Callable[[Request], Snippet]


class Request:
    """Capture options as one framework can follow them. It refuses what cannot be had, and notes what will differ."""

    def __init__(self, framework: Framework, options: CaptureOptions) -> None:
        self.framework = framework
        self.title = tr(framework.title)
        self.options = options
        self.preset = options.preset
        self.folder = _checked_folder(options.dir)
        self.metrics = options.metrics or DEFAULT_METRICS
        self.notes: list[str] = []
        if options.backend != "auto" and not traits_of(options.backend).runs_on_cann:
            raise OptionError(
                tr("The snippets are for Ascend NPUs, but the backend is {backend}. Drop it.", backend=options.backend)
            )
        if options.snapshot:
            raise OptionError(
                tr(
                    "These keys of {framework} cannot take a snapshot. Use --memory, or `npuprof run --snapshot`.",
                    framework=self.title,
                )
            )
        self.require_metrics_among(framework.metrics)
        self._note_options_without_keys()

    @property
    def level_number(self) -> int:
        """The vendor's level, from 0 to 2."""
        return int(self.preset.profiler_level.removeprefix("Level"))

    @property
    def ranks(self) -> list[int] | None:
        """The ranks to record, or None for all. As elsewhere, that is rank 0 unless others are given."""
        if self.options.ranks == "all":
            return None
        if isinstance(self.options.ranks, tuple):
            return list(self.options.ranks)
        return [0]

    def require_metrics_among(self, groups: Sequence[str]) -> None:
        """Raise OptionError unless the counters that were asked for are one of these groups."""
        if self.metrics not in groups:
            raise OptionError(
                tr(
                    "{framework} cannot record --metrics {metrics} this way. It has {groups}.",
                    framework=self.title,
                    metrics=self.metrics,
                    groups=listed(groups),
                )
            )

    def windows(self, *, most: int = 1, warmup: int = 0) -> list[range]:
        """Return the steps of each window, counted from 0.

        `most` is how many windows the framework can record, and `warmup` how many steps it warms up for by itself.
        """
        schedule = self.options.schedule
        if schedule is None:
            schedule = _USUAL_SCHEDULE
            self.notes.append(
                tr(
                    "{framework} needs steps to record, so this is as for {flags}.",
                    framework=self.title,
                    flags=f"--skip-first {schedule.skip_first} --active {schedule.active}",
                )
            )
        self._check_repeat(schedule.repeat, most)
        lead = schedule.wait + schedule.warmup
        first = schedule.skip_first + lead
        self._note_warmup(schedule.warmup, min(warmup, first))
        starts = range(first, schedule.steps_needed, lead + schedule.active)
        return [range(start, start + schedule.active) for start in starts]

    def note_limits_of_torch_npu(self, steps: range) -> None:
        """Note what torch_npu does with this folder, and with this window where the host is not recorded."""
        if not is_plain_path(self.folder):
            self.notes.append(
                tr("Older torch_npu refuses the characters in this folder's name. Choose a plainer --dir.")
            )
        self.note_missing_step_ids(steps)

    def note_missing_step_ids(self, steps: range) -> None:
        """Note a window of several steps without the host, from whose marks torch_npu and MindSpore take step ids."""
        if len(steps) > 1 and not self.preset.host and "host" in self.framework.keys:
            self.notes.append(
                tr(
                    "Without the host's activity, kernels have no step ids, so figures may total the "
                    "{steps} steps. Add --host, or use --active 1.",
                    steps=len(steps),
                )
            )

    def note_that_the_host_is_recorded(self) -> None:
        """Note that the framework records the host's activity, if that was not asked for."""
        if not self.preset.host:
            self.notes.append(
                tr("{framework} always records the host's activity, which slows the host.", framework=self.title)
            )

    def opening_command(self) -> str:
        """Return the command that opens the parsed result: of the one rank, or of the job."""
        if self.ranks is not None and len(self.ranks) == 1:
            return f"npuprof summary {shlex.quote(self.folder)}"
        return f"npuprof cluster {shlex.quote(self.folder)}"

    def answer(self, language: str, where: str, code: str, commands: list[str] | None = None) -> Snippet:
        """Return the snippet of this code, with the notes so far."""
        return Snippet(self.framework.name, language, where, code, commands or [self.opening_command()], self.notes)

    def _check_repeat(self, repeat: int, most: int) -> None:
        places = {"framework": self.title, "repeat": repeat, "most": most}
        if most == 1 and repeat != 1:
            raise OptionError(
                tr("{framework} records one window, so --repeat {repeat} cannot apply. Drop it.", **places)
            )
        if repeat == 0:
            raise OptionError(
                tr("{framework} needs the number of windows, so --repeat 0 cannot apply. Give that number.", **places)
            )
        if repeat > most:
            raise OptionError(tr("--repeat {repeat} is too many for {framework}. Give at most {most}.", **places))

    def _note_warmup(self, asked: int, done: int) -> None:
        if asked != done:
            self.notes.append(
                tr_count(
                    done,
                    "{framework} warms its profiler up for {count} step, not {asked}. "
                    "The recorded steps stay the same.",
                    "{framework} warms its profiler up for {count} steps, not {asked}. "
                    "The recorded steps stay the same.",
                    framework=self.title,
                    asked=asked,
                )
            )

    def _note_options_without_keys(self) -> None:
        keys = self.framework.keys
        lacking = [
            tr(what) for name, what in _LEVEL_SWITCHES.items() if getattr(self.preset, name) and name not in keys
        ]
        if lacking:
            self.notes.append(
                tr("{framework} has no key to record {things}.", framework=self.title, things=reduce(_nor, lacking))
            )
        answered = {*_ALWAYS_ANSWERED, *_LEVEL_SWITCHES, *keys}
        flags = [_flag_of(name, value) for name, value in keywords_of(self.options).items() if name not in answered]
        if flags:
            self.notes.append(
                tr("Left out, since {framework} has no key for it: {flags}.", framework=self.title, flags=listed(flags))
            )


def yaml_lines(values: Mapping[str, object], indent: str = "") -> str:
    """Return flat keys as YAML. Its values are written as JSON, which YAML reads alike."""
    return "\n".join(f"{indent}{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in values.items())


def bash_array(name: str, lines: Sequence[Sequence[object]]) -> str:
    """Return the assignment of a bash array, with some of its words on each line."""
    rows = [f"    {shlex.join(map(str, words))}" for words in lines]
    return "\n".join([f"{name}=(", *rows, ")"])


def _nor(first: str, second: str) -> str:
    return tr("{first}, nor {second}", first=first, second=second)


def _flag_of(name: str, value: object) -> str:
    if value is False:
        return flag_name(f"no_{name}")
    return flag_name(name)


def _checked_folder(given: str | os.PathLike[str]) -> str:
    """Return the folder as a text that no framework takes for a flag, and that needs no shell to expand it."""
    folder = os.path.expanduser(given)  # noqa: PTH111 - pathlib would drop a leading ./
    if not folder.isprintable():
        raise OptionError(
            tr("CANN refuses a path with control characters, such as {path}. Change --dir.", path=shown(folder))
        )
    if folder.startswith(("-", "?")):  # To Hydra, ??? is a missing value.
        return f"./{folder}"
    return folder
