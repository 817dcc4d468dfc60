"""From a server's outputs to a Profile or a Cluster.

The outputs stay where the server put them, among earlier ones, so they are opened one by one and not as a folder.
They get no `Record`, since the kit knows neither their steps nor their level.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from npuprof_nb.api.categorised import Categorised
from npuprof_nb.api.cluster import Cluster
from npuprof_nb.api.profile import Profile
from npuprof_nb.api.reduction import JobLocation, read_job
from npuprof_nb.capture.attach.server_ranks import located, of_one_stage, ranks_implied
from npuprof_nb.capture.parsing import is_parsed, parse_captures, require_msprof
from npuprof_nb.capture.results import remember
from npuprof_nb.errors import CaptureError, ReadError
from npuprof_nb.model.folders import is_raw_capture
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.labelled import Labelled
from npuprof_nb.readers.source import Source

_SEND_REQUESTS = "Send requests while it records, with during=, or give those of others more time, with seconds=."


def _open_as(open_output: Callable[[], Source], name: str | None, rank: int | None) -> Source:
    """Open a server's output, with the capture's name and the rank that it was found to have."""
    return Labelled(open_output(), name=name, rank=rank)


def load_outputs(folder: Path, outputs: list[Path], name: str | None, notes: list[Note]) -> Profile | Cluster:
    """Return the Profile of one output in `folder` or the Cluster of several, after parsing those that are raw."""
    notes = list(notes)
    outputs = of_one_stage(outputs, notes.append)
    _parse_raw(outputs, notes.append)
    places = [
        replace(place, open=partial(_open_as, place.open, name, place.rank)) for place in located(outputs, notes.append)
    ]
    if len(places) == 1:
        return remember(_profile_of(places[0].open(), ranks_implied(outputs), notes))
    if all(_is_idle(place.open) for place in places):
        raise _idle_error(folder)
    if (least := ranks_implied(outputs)) > len(places):
        text = tr(
            "These are {found} of at least {least} ranks, by their names. ranks= waits for more.",
            found=len(places),
            least=least,
        )
        notes.append(Note("server_ranks_missing", text))
    location = JobLocation(folder, places, notes)
    return Cluster(read_job(location, None, None), location.by_rank())


def _profile_of(source: Source, least_ranks: int, notes: list[Note]) -> Profile:
    info = source.info()
    if _is_idle(lambda: source):
        raise _idle_error(info.path)
    for note in notes:
        source.note(note)
    ranks = max(info.world_size or 1, least_ranks, (info.rank or 0) + 1)
    if ranks > 1:
        text = tr(
            "This is one of {ranks} ranks, and no other's file was found. ranks= waits for more."
            if ranks == info.world_size
            else "This is one of at least {ranks} ranks, and no other's file was found. ranks= waits for more.",
            ranks=ranks,
        )
        source.note(Note("server_ranks_missing", text))
    return Profile(Categorised(source))


def _parse_raw(outputs: list[Path], note: AddNote) -> None:
    """Parse the raw Ascend captures among the outputs. It is an error only if no rank is left to read."""
    raw = [path for path in outputs if path.is_dir() and is_raw_capture(path) and not is_parsed(path)]
    if not raw:
        return
    try:
        require_msprof()
    except CaptureError as error:
        listed = "".join(f"\n  {path}" for path in raw)
        raise CaptureError(
            f"The server has recorded, but its data is raw. {error} Or, on a machine with CANN and torch_npu, run "
            f"`npuprof parse` on these folders, and then load them:{listed}"
        ) from None
    try:
        parse_captures(raw, progress=True)
    except CaptureError as error:
        if len(raw) == len(outputs) and not any(map(is_parsed, raw)):
            raise CaptureError(f"{error}\nAn idle server runs no kernels. {_SEND_REQUESTS}") from None
        note(Note("rank_unreadable", str(error)))


def _is_idle(open_output: Callable[[], Source]) -> bool:
    """Return whether an output has no kernels. Where that cannot be told, the damage is named when it is read."""
    with suppress(ReadError):
        kernels = open_output().table("kernels", missing_ok=True)
        return kernels is None or kernels.empty
    return False


def _idle_error(where: Path) -> CaptureError:
    return CaptureError(
        f"The server ran no kernel while it recorded, so it seems to have had no request. {_SEND_REQUESTS} "
        f"What it wrote is at {where}."
    )
