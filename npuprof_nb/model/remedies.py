"""How to get what a profile lacks, from where its reader stands.

`way_to` judges that from the Info. `remedy` words it as sentences, and `in_a_phrase` as a part of one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from npuprof_nb.model import needs, received
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import SNAPSHOT_FORMAT, Info
from npuprof_nb.model.language import sentences, tr, translatable, with_and
from npuprof_nb.model.needs import Need
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import LEVELS
from npuprof_nb.model.recordable import bare_profiler
from npuprof_nb.model.tables import TABLES

L1_RECORDS_THEM = translatable("--level L1 records them.")
# The tools that record a program from outside, by the format of their output
_TOOLS = {"msprof": "msprof", "nsight": "Nsight Systems", "msmonitor": "msMonitor"}
_OF_MEMORY = (needs.MEMORY, needs.ALLOCATIONS, needs.SNAPSHOT, needs.THREE_STEPS)


class Kind(Enum):
    """What stands between a profile and some data."""

    USUAL = auto()  # The kit's level is too low, or nothing is known of the capture.
    SWITCH = auto()  # One of the kit's flags
    SETTING = auto()  # An argument of the profiler that made it
    OTHER_TOOL = auto()  # The tool that made it cannot, and the framework's profiler can.
    FILE = auto()  # It was recorded, and its file was not copied.
    FILE_IF_ANY = auto()  # The same, unless there was nothing to write.
    ELSEWHERE = auto()  # This is a digest of a profile that may have it.
    NEVER = auto()  # Only another device or framework has it.
    ALREADY_ON = auto()  # No further option would help.


# The remedy for whoever has the job and its files
_FOR_THE_OWNER = {
    Kind.USUAL: translatable("Capture with {options}."),
    Kind.SWITCH: translatable("Capture with {options}."),
    Kind.SETTING: translatable("To record it, use {options}."),
    Kind.ELSEWHERE: translatable("That needs {options}."),
    Kind.OTHER_TOOL: translatable("The framework's own profiler records it, given {options}."),
    Kind.FILE: translatable(
        "The data is in {options}, which was not copied with the other files. Copy it from the capture."
    ),
    Kind.FILE_IF_ANY: translatable(
        "The capture was set to record that, but {options} is not among the files. Copy it, if the capture has one."
    ),
}


class Way(NamedTuple):
    """The way to some data. `what` is the option, the file or the profile that it takes, in the present language."""

    kind: Kind
    what: str = ""


def way_to(info: Info, need: Need) -> Way:
    """Return how the profile could come to have this data, which it lacks."""
    if only := _only_in(info, need):
        return Way(Kind.NEVER, only)
    if info.origin.is_job_summary:
        return Way(Kind.ELSEWHERE, tr(received.RANKS_OWN))
    if info.format == "perfetto":
        return Way(Kind.ELSEWHERE, tr("the profile that this trace was exported from"))
    if info.format == SNAPSHOT_FORMAT and need not in _OF_MEMORY:
        return Way(Kind.ELSEWHERE, tr(received.PROFILE_OF_THE_RUN))
    if info.format in _TOOLS and need.level != "L0" and need not in (needs.SNAPSHOT, needs.THREE_STEPS):
        return _with_a_tool(info, need)
    is_on = _is_on(info, need)
    absent = [file for file in need.files if file in info.origin.absent_files]
    if absent and (is_on or (is_on is None and _has_level_of(info, need))):
        return Way(Kind.FILE if need.is_always_written else Kind.FILE_IF_ANY, absent[0])
    if need is needs.THREE_STEPS:
        return _by_option(info, need)
    if need.level in (None, "L0"):
        return Way(Kind.USUAL, need.switch)
    if is_on and need is needs.MODULES:  # The kit's marks show those that the call stacks do not.
        return Way(Kind.SWITCH, need.switch) if info.level else Way(Kind.SETTING, _of_the_kit(need.switch))
    if need is needs.RESIDENTS and not info.level:
        return Way(Kind.SETTING, tr("the kit's own capture with {switch}", switch=need.switch))
    if is_on:
        return Way(Kind.ALREADY_ON)
    nothing_is_known = not (info.level or info.profiler_level or info.format == "kineto")
    if nothing_is_known or (info.level and not _has_level_of(info, need)):
        return Way(Kind.USUAL, f"--level {need.level}")
    return _by_option(info, need)


def _only_in(info: Info, need: Need) -> str | None:
    """Return which capture would have the data, if none on this device or of this framework has."""
    traits = traits_of(info.backend)
    if need.is_of_cann and not traits.runs_on_cann:
        return tr("a capture on an Ascend NPU")
    if need.is_of_a_device and not traits.has_device:
        return tr("a capture on an NPU or a GPU")
    if need.is_of_pytorch and "mindspore" in info.versions:
        return tr("a capture of PyTorch")
    if bare_profiler(info) and need.level != "L0" and need not in _OF_MEMORY:
        return tr("a capture of PyTorch or on an Ascend NPU")
    return None


def _has_level_of(info: Info, need: Need) -> bool:
    return info.level is not None and need.level is not None and info.level >= need.level


def _profiler_level(info: Info) -> str | None:
    if info.profiler_level is None and info.level in LEVELS:
        return LEVELS[info.level].profiler_level
    return info.profiler_level


def _lacks_level1(info: Info, need: Need) -> bool:
    return need.from_level1 and traits_of(info.backend).runs_on_cann and _profiler_level(info) == "Level0"


def _is_on(info: Info, need: Need) -> bool | None:
    """Return whether the profiler was set to record the data, or None if that is unknown."""
    if need.level == "L0":
        return True
    if _lacks_level1(info, need):
        return False
    if need.from_level1 and not need.key:
        if not traits_of(info.backend).runs_on_cann:
            return True
        return True if _profiler_level(info) else None
    return info.origin.settings.get(need.key)


def _by_option(info: Info, need: Need) -> Way:
    """Return the option that is lacking in a capture whose level is no obstacle, or is not the kit's."""
    if not info.level:
        return Way(Kind.SETTING, _setting(info, need))
    if _lacks_level1(info, need):
        return Way(Kind.SWITCH, "--profiler-level Level1")
    return Way(Kind.SWITCH, need.switch)


def _with_a_tool(info: Info, need: Need) -> Way:
    if info.format not in need.tools:
        return Way(Kind.OTHER_TOOL, _setting(info, need))
    if info.format == "msprof" and need.from_level1 and info.level == "L0":
        return Way(Kind.USUAL, "--level L1")
    return Way(Kind.SETTING, need.tools[info.format])


def _setting(info: Info, need: Need) -> str:
    """Return the profiler's own argument, and the kit's flag for it."""
    setting, switch = need.setting, need.switch
    if _lacks_level1(info, need) or not setting:
        setting, switch = "profiler_level=Level1", "--level L1"
    return tr("{setting} (the kit's {switch})", setting=setting, switch=switch)


def _of_the_kit(switch: str) -> str:
    return tr("the kit's {switch}", switch=switch)


def remedy(info: Info | None, need: Need, usual: str | None = None) -> str:
    """Return the sentences on how to get some data. `usual` is the caller's own for `Kind.USUAL`."""
    if info is None:
        return usual or tr("Capture with {options}.", options=f"--level {need.level}")
    return in_sentences(info, [way_to(info, need)], usual)


def remedy_for_all(infos: Iterable[Info], need: Need, usual: str) -> str:
    """Return the remedies of several profiles that lack the same data, each only once."""
    return sentences(*dict.fromkeys(remedy(info, need, usual) for info in infos))


def remedy_or_else(info: Info | None, need: Need, *, usual: str, otherwise: str) -> str:
    """Return `usual`, which offers a level and an alternative, or else the fitting remedy and then that alternative."""
    if info is None:
        return usual
    way = way_to(info, need)
    if way.kind is Kind.USUAL and not info.origin.is_received:
        return usual
    if way.kind is Kind.ALREADY_ON:
        return otherwise
    return sentences(in_sentences(info, [way]), otherwise)


def table_remedy(info: Info, name: str) -> str:
    """Return the sentences on how to get a table of the registry."""
    entry = TABLES[name]
    if entry.need is not None:
        return remedy(info, entry.need, tr(entry.remedy))
    return received.own_or_asked(info, tr(entry.remedy), received.WHOLE_FOLDER)


def in_sentences(info: Info, ways: Sequence[Way], usual: str | None = None) -> str:
    """Word some ways of one kind together."""
    kind = ways[0].kind
    what = with_and(dict.fromkeys(way.what for way in ways))
    if kind is Kind.NEVER:
        return tr("Only {capture} records that.", capture=what)
    lead = ""
    if kind is Kind.ALREADY_ON:
        lead = tr("The capture was already set to record that.")
    if kind is Kind.OTHER_TOOL:
        lead = tr("This output of {tool} lacks the data.", tool=_TOOLS[info.format])
    if info.origin.is_received:
        return sentences(lead, received.ask_for(_wanted(kind, what)))
    if kind is Kind.ALREADY_ON:
        return lead
    if kind is Kind.USUAL and usual:
        return usual
    return sentences(lead, tr(_FOR_THE_OWNER[kind], options=what))


def _wanted(kind: Kind, what: str) -> str:
    """Return what a reader without the job can ask for."""
    if kind is Kind.ELSEWHERE:
        return what
    if kind is Kind.FILE:
        return tr("the capture's whole folder, with its {file}", file=what)
    if kind is Kind.FILE_IF_ANY:
        return tr("the capture's whole folder, with its {file} if it has one", file=what)
    if not what:
        return tr(received.WHOLE_FOLDER)
    return tr("a profile recorded using {options}", options=what)


def in_a_phrase(info: Info, way: Way, usual: str) -> str:
    """Return what would have the data, to follow "It needs". `usual` is that for `Kind.USUAL`."""
    if way.kind is Kind.ALREADY_ON:
        return tr("data that no further option records")
    what = usual if way.kind is Kind.USUAL else way.what
    if way.kind is Kind.OTHER_TOOL:
        what = tr("the framework's own profiler, given {options}", options=what)
    if info.origin.is_received and way.kind is not Kind.NEVER:
        return tr("{options}, which only the sender of this file can provide", options=what)
    if way.kind in (Kind.FILE, Kind.FILE_IF_ANY):
        return tr("{file}, which is not among the files", file=what)
    return what


def fitted(note: Note, info: Info) -> Note:
    """Return a reader's note with the remedy that fits. A reader meets the kernels before it knows the capture."""
    if note.code != "types_inferred" or info.format == "msmonitor":
        return note
    way = way_to(info, needs.CORES)
    fact = tr("Kernel types were not recorded, and are inferred from the kernels' names.")
    if way.kind is Kind.FILE:
        fact = tr("Kernel types are absent, and are inferred from the kernels' names.")
    return Note(note.code, sentences(fact, in_sentences(info, [way], tr(L1_RECORDS_THEM))))
