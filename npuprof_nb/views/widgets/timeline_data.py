"""The frames and the items of a timeline, as the data that its canvas draws."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from npuprof_nb.analysis.lane_set import LaneSet, Strip
from npuprof_nb.analysis.path_lanes import PathLanes
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.language import tr
from npuprof_nb.views import wording
from npuprof_nb.views.plots import timeline_plot

# The most characters of a name in a frame, and of the name and each fact of the chosen item.
_LABEL_WIDTH = 160
_NAME_WIDTH = 600
_FACT_WIDTH = 300
# A pixel's busy share travels as one byte.
_FULLY_BUSY = 255


def colours_in_use(lanes: LaneSet) -> dict[str, str]:
    """Return the colour of each kind of item that is in a lane."""
    items_of_each_kind = np.bincount(lanes.kind_codes[lanes.lane_of >= 0])
    kinds = [lanes.kinds[code] for code in np.flatnonzero(items_of_each_kind)]
    return {kind: colour for kind, colour in wording.KIND_COLOURS.items() if kind in kinds}


def frame(lanes: LaneSet, start: float, end: float, pixels: int, query: str) -> dict[str, Any]:
    """Return what the canvas draws between two times, at a width in pixels, with the matches of `query` marked."""
    strips = lanes.frame(start, end, pixels, query)
    no_items = np.zeros(0, "int64")  # There may be no lane at all.
    items = np.concatenate([no_items, *(strip.items for strip in strips)])
    name_codes = np.unique(lanes.name_codes[items])
    hits = None
    matches = None
    if query:
        hits = lanes.matching(query)
        matches = int(hits.sum())
    labels = [wording.bare_name(lanes.names[code]) for code in name_codes.tolist()]
    return {
        "start": start,
        "end": end,
        "query": query,
        "matches": matches,
        "names": [wording.shorten(label, _LABEL_WIDTH) for label in labels],
        "kinds": lanes.kinds,
        "strips": [_strip_as_data(lanes, strip, name_codes, hits) for strip in strips],
        "steps": timeline_plot.steps_within(lanes, start, end),
    }


def path_frame(path: PathLanes | NpuprofError, start: float, end: float, pixels: int) -> dict[str, Any]:
    """Return the critical path between two times. Where there is none, ``tracks`` is None and the text says why."""
    if isinstance(path, NpuprofError):
        return {"tracks": None, "text": tr("There is no critical path. {reason}", reason=path)}
    in_view = path.frame(start, end, pixels)
    tracks = [
        {
            "first": track.first_lane,
            "last": track.last_lane,
            "label": timeline_plot.path_share(track.share),
            "shares": _packed_shares(track.shares),
        }
        for track in in_view.tracks
    ]
    return {"tracks": tracks, "text": timeline_plot.path_legend(in_view)}


def _strip_as_data(lanes: LaneSet, strip: Strip, name_codes: np.ndarray, hits: np.ndarray | None) -> dict[str, Any]:
    """Return one lane of a frame. Each name is sent once a frame, so an item gives its place in `name_codes`."""
    items = strip.items
    data: dict[str, Any] = {
        "count": strip.count,
        "start": lanes.start[items].tolist(),
        "end": lanes.end[items].tolist(),
        "name": name_codes.searchsorted(lanes.name_codes[items]).tolist(),
        "kind": lanes.kind_codes[items].tolist(),
        "hit": None,
        "shares": None,
        "matched": None,
    }
    if hits is not None:
        data["hit"] = hits[items].tolist()
    if strip.shares is not None:
        data["shares"] = _packed_shares(strip.shares)
    if strip.matched is not None:
        data["matched"] = _packed(strip.matched)
    return data


def item_details(lanes: LaneSet, item: int) -> dict[str, Any]:
    """Return what the canvas shows of the chosen item, and the launches and kernels to join with it."""
    facts = [[tr(name), wording.shorten(str(value), _FACT_WIDTH)] for name, value in lanes.describe(item).items()]
    pairs, _ = lanes.links(item)
    return {
        "item": item,
        "name": wording.shorten(lanes.names[lanes.name_codes[item]], _NAME_WIDTH),
        "kind": lanes.kinds[lanes.kind_codes[item]],
        "place": _place(lanes, item),
        "facts": facts,
        "links": [[_place(lanes, launch), _place(lanes, kernel)] for launch, kernel in pairs],
    }


def _place(lanes: LaneSet, item: int) -> list[int]:
    """Return an item's lane, start and end."""
    return [int(lanes.lane_of[item]), int(lanes.start[item]), int(lanes.end[item])]


def _packed_shares(shares: np.ndarray) -> str:
    """Return shares as base64, one byte each. Only a share of nothing becomes 0."""
    return _packed(np.ceil(shares.clip(0, 1) * _FULLY_BUSY))


def _packed(values: np.ndarray) -> str:
    """Return values from 0 to 255 as base64, one byte each."""
    return base64.b64encode(values.astype("uint8").tobytes()).decode()
