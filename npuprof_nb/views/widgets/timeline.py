"""The timeline widget. Its canvas asks for one frame at a time, and timeline.js draws it.

Times are nanoseconds since the first event, and items are numbered, as in `Lanes`.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets

from npuprof_nb.analysis.lanes import Lanes, Strip
from npuprof_nb.analysis.path_lanes import PathLanes
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.info import Info
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Page
from npuprof_nb.views.plots import canvas, timeline_plot
from npuprof_nb.views.widgets.live import HIDE_STILL, Live

_TEMPLATES = Path(__file__).parents[1] / "templates"
# The width of the frame that is sent before the canvas has told its own.
_FIRST_PIXELS = 900
_MOST_PIXELS = 4000
# The most characters of a name in a frame, and of the name and each fact of the chosen item.
_LABEL_WIDTH = 160
_NAME_WIDTH = 600
_FACT_WIDTH = 300
# A pixel's busy share travels as one byte.
_FULLY_BUSY = 255


class _Canvas(anywidget.AnyWidget):
    """The browser's side. `scene` is all that it needs to start: the lanes, the colours and the first frame."""

    _esm = (_TEMPLATES / "timeline.js").read_text(encoding="utf-8")
    _css = (_TEMPLATES / "timeline.css").read_text(encoding="utf-8") + HIDE_STILL
    scene = traitlets.Dict().tag(sync=True)


class TimelineView(Live):
    """The host's events above the device's streams, to zoom and search in a cell. Get it from `Profile.timeline`.

    Drag to pan. Click, and then scroll, to zoom. Click an event for its shapes, module and line, and to join a kernel
    with its launch. Type part of a name to search, and press Enter for the next match. The button "Critical path"
    underlines the work that sets the length of each step, and fades the rest. Where widgets cannot run, a picture of
    the whole timeline shows instead.

    Attributes
    ----------
    widget : anywidget.AnyWidget
        The timeline, to place in a layout of your own.

    Examples
    --------
    >>> import ipywidgets
    >>> import npuprof_nb
    >>> timeline = npuprof_nb.sample().select(steps=7).timeline()
    >>> timeline
    Timeline of Ascend910B3, rank 0, L2, 1 step
    >>> titled = ipywidgets.VBox([ipywidgets.Label("Step 7"), timeline.widget])
    """

    def __init__(self, lanes: Lanes, info: Info, find_path: Callable[[], PathLanes], *, shows_path: bool) -> None:
        self._lanes = lanes
        self._info = info
        self._find_path = find_path
        self._first_path = None
        first_frame = _frame(lanes, 0, lanes.length_ns, _FIRST_PIXELS, query="")
        if shows_path:
            if isinstance(self._path_or_error, NpuprofError):
                raise self._path_or_error
            self._first_path = self._path_or_error
            first_frame["path"] = self._path_frame(0, lanes.length_ns, _FIRST_PIXELS)
        scene = {
            "length": lanes.length_ns,
            "lanes": [[lane.section, lane.label, lane.kind, lane.is_numbered] for lane in lanes.lanes],
            "colours": _colours_in_use(lanes),
            "caveats": timeline_plot.caveats(lanes, info),
            "pathColour": timeline_plot.PATH_COLOUR,
            "frame": first_frame,
        }
        self.widget = _Canvas(scene=scene)
        self.widget.on_msg(lambda _widget, request, _buffers: self.widget.send(self._answer(request)))

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the reply to the canvas's request for a ``frame``, the item at a ``pick``, or the ``next`` match."""
        lanes = self._lanes
        reply = {"view": request["view"], "type": request["type"]}
        if request["type"] == "frame":
            start, end = request["start"], request["end"]
            pixels = min(max(int(request["width"]), 1), _MOST_PIXELS)
            if request.get("path"):
                reply["path"] = self._path_frame(start, end, pixels)
            return reply | _frame(lanes, start, end, pixels, request["query"])
        if request["type"] == "pick":
            item = lanes.at(request["lane"], request["time"], request["reach"])
        else:
            item = lanes.next_match(request["query"], request["after"])
        if item is None:
            return reply
        return reply | _item_details(lanes, item)

    @cached_property
    def _path_or_error(self) -> PathLanes | NpuprofError:
        """The critical path, which is found when it is first asked for, or the reason why there is none."""
        try:
            return self._find_path()
        except NpuprofError as error:
            return error

    def _path_frame(self, start: float, end: float, pixels: int) -> dict[str, Any]:
        """Return the critical path between two times. Where there is none, ``tracks`` is None and the text says why."""
        path = self._path_or_error
        if isinstance(path, NpuprofError):
            return {"tracks": None, "text": f"There is no critical path. {path}"}
        frame = path.frame(start, end, pixels)
        tracks = [
            {
                "first": track.first_lane,
                "last": track.last_lane,
                "label": timeline_plot.path_share(track.share),
                "shares": _packed_shares(track.shares),
            }
            for track in frame.tracks
        ]
        return {"tracks": tracks, "text": timeline_plot.path_legend(frame)}

    def _still(self) -> Page:
        lanes, path = self._lanes, self._first_path
        picture = canvas.pictures(timeline_plot.drawing(lanes, 0, lanes.length_ns, self._info, path))
        return Page(verdict="", facts=[], parts=picture)

    def __repr__(self) -> str:
        return f"Timeline of {', '.join(wording.capture_facts(self._info))}"


def _colours_in_use(lanes: Lanes) -> dict[str, str]:
    """Return the colour of each kind of item that is in a lane."""
    items_of_each_kind = np.bincount(lanes.kind_codes[lanes.lane_of >= 0])
    kinds = [lanes.kinds[code] for code in np.flatnonzero(items_of_each_kind)]
    return {kind: colour for kind, colour in wording.KIND_COLOURS.items() if kind in kinds}


def _frame(lanes: Lanes, start: float, end: float, pixels: int, query: str) -> dict[str, Any]:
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


def _strip_as_data(lanes: Lanes, strip: Strip, name_codes: np.ndarray, hits: np.ndarray | None) -> dict[str, Any]:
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


def _item_details(lanes: Lanes, item: int) -> dict[str, Any]:
    """Return what the canvas shows of the chosen item, and the launches and kernels to join with it."""
    facts = [[name, wording.shorten(str(value), _FACT_WIDTH)] for name, value in lanes.describe(item).items()]
    pairs, _ = lanes.links(item)
    return {
        "item": item,
        "name": wording.shorten(lanes.names[lanes.name_codes[item]], _NAME_WIDTH),
        "kind": lanes.kinds[lanes.kind_codes[item]],
        "place": _place(lanes, item),
        "facts": facts,
        "links": [[_place(lanes, launch), _place(lanes, kernel)] for launch, kernel in pairs],
    }


def _place(lanes: Lanes, item: int) -> list[int]:
    """Return an item's lane, start and end."""
    return [int(lanes.lane_of[item]), int(lanes.start[item]), int(lanes.end[item])]


def _packed_shares(shares: np.ndarray) -> str:
    """Return shares as base64, one byte each. Only a share of nothing becomes 0."""
    return _packed(np.ceil(shares.clip(0, 1) * _FULLY_BUSY))


def _packed(values: np.ndarray) -> str:
    """Return values from 0 to 255 as base64, one byte each."""
    return base64.b64encode(values.astype("uint8").tobytes()).decode()
