"""Which rank each of a server's outputs is of."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.discovery.locate import find_profiles, open_windows
from npuprof_nb.readers.discovery.ranks import RankLocation
from npuprof_nb.readers.format import ReadOptions, refusing

# vLLM writes dp0_pp0_tp1_dcp0_ep1_rank1, rank1 or ID-rank-1, and SGLang ID-TP-1-DP-0-PP-0-EP-1.
_COORDINATE = re.compile(r"(?<![a-z])(dp|pp|tp|rank)-?(\d{1,6})(?!\d)", re.IGNORECASE)
# SGLang ends a name so where it records prefill and decode apart.
_STAGE = re.compile(r"-(EXTEND|MIXED|DECODE|prefill|decode)\.trace\.")


def of_one_stage(outputs: list[Path], note: AddNote) -> list[Path]:
    """Return the outputs, or where each rank has one for each stage of a request, those of decoding."""
    stages = {path: stage[1].lower() for path in outputs if (stage := _STAGE.search(path.name))}
    kept = [path for path in stages if stages[path] == "decode"]
    if not kept or len(kept) == len(outputs):
        return outputs
    other = next(path for path in outputs if path not in kept)
    text = tr(
        "The server wrote a trace for each stage, and this is decoding. npuprof_nb.load opens another: {path}",
        path=other,
    )
    note(Note("server_stages", text))
    return kept


def located(outputs: list[Path], note: AddNote) -> list[RankLocation]:
    """Return each output with a rank of its own, lowest first. A lone one may have none.

    The ranks are those that the profiler states, or else those in the names. Where neither tells the outputs apart,
    as with replicas, which each count from 0, they are numbered.
    """
    places = sorted(map(_place_of, outputs), key=_order)
    coordinates = [_coordinates(place.path) for place in places]
    stated = [place.rank for place in places]
    named = [each.get("rank", each.get("tp")) for each in coordinates]
    known = [by_name if rank is None else rank for rank, by_name in zip(stated, named, strict=True)]
    ranks: list[int | None] = list(range(len(places)))
    if len(places) == 1 or _tell_apart(known):
        ranks = known
    elif _tell_apart(named):
        ranks = named
    else:
        text = tr(
            "These profiles do not each have a rank of their own, so they are numbered by the data, pipeline "
            "and tensor ranks in their names. They may be of replicas, which do not wait for each other, or of "
            "two servers that share the folder."
        )
        note(Note("ranks_numbered", text))
    ranked = [RankLocation(each.path, rank, each.open, each.status) for each, rank in zip(places, ranks, strict=True)]
    return sorted(ranked, key=lambda place: place.rank or 0)


def ranks_implied(outputs: list[Path]) -> int:
    """Return how many ranks there are at least, by the outputs' names. Each kind of rank counts from 0."""
    return 1 + max((number for output in outputs for number in _coordinates(output).values()), default=0)


def _place_of(output: Path) -> RankLocation:
    """Return how to open an output, and the rank that it states. One that cannot be read says so when it is opened."""
    try:
        windows = find_profiles(output, ReadOptions())[0]
    except ReadError as error:
        return RankLocation(output, None, refusing(str(error)))
    status = "unparsed" if windows[0].obstacle else "corrupt"
    return RankLocation(output, windows[0].rank, partial(open_windows, output, windows), status)


def _coordinates(output: Path) -> dict[str, int]:
    return {axis.lower(): int(number) for axis, number in _COORDINATE.findall(output.name)}


def _order(place: RankLocation) -> tuple[list[int], int, Path]:
    coordinates = _coordinates(place.path)
    return [coordinates.get(axis, 0) for axis in ("dp", "pp", "tp", "rank")], place.rank or 0, place.path


def _tell_apart(ranks: list[int | None]) -> bool:
    return None not in ranks and len(set(ranks)) == len(ranks)
