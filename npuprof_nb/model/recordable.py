"""What no option would have recorded, so that no remedy names one in vain."""

from __future__ import annotations

from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import received
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import SNAPSHOT_FORMAT, Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.tables import MEMORY_TABLES

# What such a profiler can give, if the program did any work and memory was asked for.
_TABLES_OF_BARE_PROFILERS = ("kernels", "events", "launches", "step_marks", "memory", "op_statistic")


def bare_profiler(info: Info) -> str | None:
    """Return the profiler's name if it records only operators' times and the memory pool at any level, or None."""
    if "mindspore" in info.versions and not traits_of(info.backend).has_device:
        return tr("MindSpore on the CPU")
    return None


def subject(info: Info) -> str:
    """Return the profile's path to begin a sentence with, or words for it if the profile is redacted."""
    return tr("This profile") if info.origin.is_redacted else str(info.path)


def require_recordable(info: Info, what: str) -> None:
    """Raise MissingDataError for a bare profiler or a snapshot. `what` is a message on what only others record."""
    if info.format == SNAPSHOT_FORMAT:
        fact = tr("{path} is a snapshot of the allocator, which holds only memory.", path=subject(info))
        own = tr("For the {what} of a run, profile it with %%npu_profile or `npuprof run`.", what=tr(what))
        raise MissingDataError(sentences(fact, received.own_or_asked(info, own, received.PROFILE_OF_THE_RUN)))
    if profiler := bare_profiler(info):
        raise MissingDataError(tr("{profiler} cannot record {what}, at any level.", profiler=profiler, what=tr(what)))


def require_recordable_table(info: Info, name: str, holds: str) -> None:
    """Raise MissingDataError if the profiler never gives this table."""
    recordable = MEMORY_TABLES if info.format == SNAPSHOT_FORMAT else _TABLES_OF_BARE_PROFILERS
    if name not in recordable:
        require_recordable(info, holds)
