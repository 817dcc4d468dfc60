"""The timeline widget. Its canvas asks for one frame at a time, and timeline.js draws it.

Times are nanoseconds since the first event, and items are numbered, as in `LaneSet`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import traitlets

from npuprof_nb.analysis.lane_set import LaneSet
from npuprof_nb.analysis.path_lanes import PathLanes
from npuprof_nb.analysis.places import Place
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Lines, Page, Part
from npuprof_nb.views.plots import canvas, timeline_plot
from npuprof_nb.views.widgets import timeline_data, timeline_words
from npuprof_nb.views.widgets.lifeline import Lifeline, read_templates
from npuprof_nb.views.widgets.live import Live, Still

# The width of a frame that is sent before the canvas has told its own.
_FIRST_PIXELS = 900
_MOST_PIXELS = 4000


class _Canvas(Lifeline):
    """The browser's side. `scene` has the lanes, the colours and the words, and `shown` the view to start from."""

    _esm = read_templates("lifeline.js", "timeline_painter.js", "timeline.js")
    _css = read_templates("timeline.css")
    scene = traitlets.Dict().tag(sync=True)
    shown = traitlets.Dict().tag(sync=True)


@dataclass(frozen=True)
class View:
    """What is on screen: the times at its edges, the search, the path, the chosen item and the marked stretch."""

    start: float
    end: float
    query: str = ""
    path: bool = False
    item: int | None = None
    marked: Sequence[float] | None = None

    @classmethod
    def around(cls, place: Place, lanes: LaneSet, *, path: bool) -> View:
        """Return the view that marks a place, and shows what surrounds it."""
        marked = place.on(lanes)
        return cls(*place.surroundings_on(lanes), place.query, path, lanes.spanning(*marked), marked)


@dataclass(frozen=True)
class Subject:
    """What a timeline is of.

    Attributes
    ----------
    facts, remarks
        A few words each for its name, and sentences to stand above it beside the caveats.
    find_path
        Gives the critical path, where there can be one.
    select
        Gives the Profile of a stretch from its start and its end in microseconds, where there can be one.
    """

    lanes: LaneSet
    info: Info
    facts: Sequence[str]
    remarks: Sequence[str] = ()
    find_path: Callable[[], PathLanes] | None = None
    select: Callable[[float, float], Any] | None = None


class TimelineView(Live):
    """The host's events above the device's streams, to zoom and search in a cell. Get it from `Profile.timeline`.

    Drag to pan. Click, and then scroll, to zoom. Click an event for its shapes, module and line, and to join a kernel
    with its launch. Type part of a name to search: Enter finds the next match, and Shift+Enter the one before. The
    button "Critical path" underlines the work that sets the length of each step, and fades the rest. Drag with Shift
    to select a range. Where widgets cannot run, a picture of the last view shows instead.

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

    def __init__(self, subject: Subject, view: View, listener: Callable[[], None] | None = None) -> None:
        """`listener` is told of each view at which the user rests, and of each range that is selected."""
        self._subject = subject
        self._lanes = subject.lanes
        self._view = view
        self._listener = listener
        self._selected_us: tuple[float, float] | None = None
        self._last_still: tuple[View, Still] | None = None
        if view.path and isinstance(self._path_or_error, NpuprofError):
            raise self._path_or_error
        self.widget = _Canvas(scene=self._scene(), shown=self._shown(_FIRST_PIXELS))
        super().__init__(self.widget)
        self.widget.on_msg(lambda _widget, request, _buffers: self._reply_to(request))

    @property
    def selection(self) -> Any:
        """The `Profile` of the range that was selected, or else of the stretch in view. It has all the tables."""
        if self._subject.select is None:
            raise NpuprofError("Only the timeline of one profile has a selection. Open one with c[rank].timeline().")
        return self._subject.select(*self._selected_us or _in_microseconds(self._view.start, self._view.end))

    def _scene(self) -> dict[str, Any]:
        lanes, subject = self._lanes, self._subject
        return {
            "length": lanes.length_ns,
            "lanes": [[lane.section, tr(lane.label), lane.kind, lane.is_numbered] for lane in lanes.lanes],
            "colours": timeline_data.colours_in_use(lanes),
            "caveats": [*timeline_plot.caveats(lanes, subject.info), *subject.remarks],
            "pathColour": timeline_plot.PATH_COLOUR,
            "markColour": timeline_plot.MARK_COLOUR,
            "hasPath": subject.find_path is not None,
            "selects": subject.select is not None,
            "words": timeline_words.words(narrows_tables=self._listener is not None),
        }

    def _shown(self, pixels: int) -> dict[str, Any]:
        """Return the view as the canvas starts from it. Saved with the widget's state, it needs no kernel."""
        view = self._view
        frame = self._frame(view.start, view.end, pixels, view.query, with_path=view.path)
        chosen = None if view.item is None else timeline_data.item_details(self._lanes, view.item)
        return {"frame": frame, "chosen": chosen, "marked": view.marked and list(view.marked)}

    def _go_to(self, place: Place) -> None:
        """Show a place on every canvas."""
        self._show(View.around(place, self._lanes, path=self._view.path))

    def _drop_selection(self) -> None:
        self._selected_us = None
        self._show(replace(self._view, marked=None))

    def _show(self, view: View) -> None:
        self._view = view
        self.widget.shown = self._shown(_FIRST_PIXELS)
        self.widget.send({"type": "go"})

    def _reply_to(self, request: dict[str, Any]) -> None:
        if request["type"] in ("rest", "select"):
            self._keep(request)
        else:
            self.widget.send(self._answer(request))

    def _keep(self, request: dict[str, Any]) -> None:
        """Keep the view at which the user has come to ``rest``, or in which a range was chosen to ``select``."""
        view = View(*(request[name] for name in ("start", "end", "query", "path", "item", "marked")))
        if request["type"] == "select":
            self._selected_us = _in_microseconds(*request["marked"])
        elif view == self._view:
            return
        self._view = view
        self.widget.shown = self._shown(_pixels(request))
        self._redraw_stills()
        if self._listener is not None:
            self._listener()

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the reply to the canvas's request for a ``frame``, the item at a ``pick``, or the ``next`` match."""
        lanes = self._lanes
        reply = {"view": request["view"], "type": request["type"]}
        if request["type"] == "frame":
            with_path = bool(request.get("path"))
            return reply | self._frame(request["start"], request["end"], _pixels(request), request["query"], with_path)
        if request["type"] == "pick":
            item = lanes.at(request["lane"], request["time"], request["reach"])
        else:
            item = lanes.next_match(request["query"], request["after"], backwards=bool(request.get("backwards")))
        if item is None:
            return reply
        return reply | timeline_data.item_details(lanes, item)

    def _frame(self, start: float, end: float, pixels: int, query: str, with_path: bool) -> dict[str, Any]:
        frame = timeline_data.frame(self._lanes, start, end, pixels, query)
        if with_path:
            frame["path"] = timeline_data.path_frame(self._path_or_error, start, end, pixels)
        return frame

    @cached_property
    def _path_or_error(self) -> PathLanes | NpuprofError:
        """The critical path, which is found when it is first asked for, or the reason why there is none."""
        assert self._subject.find_path is not None
        try:
            return self._subject.find_path()
        except NpuprofError as error:
            return error

    def _still_parts(self) -> list[Part]:
        """Return the picture of the view, with the search and the chosen item in words."""
        lanes, view = self._lanes, self._view
        path = None
        if view.path and isinstance(self._path_or_error, PathLanes):
            path = self._path_or_error
        drawing = timeline_plot.drawing(lanes, view.start, view.end, self._subject.info, path, view.marked)
        parts: list[Part] = [Lines(self._subject.remarks), *canvas.pictures(drawing)]
        if view.query:
            found = int(lanes.matching(view.query).sum())
            parts.append(Lines([tr('Search for "{query}": {count:,} found.', query=view.query, count=found)]))
        if view.item is not None:
            details = timeline_data.item_details(lanes, view.item)
            parts.append(frames.pairs({details["kind"]: details["name"], **dict(details["facts"])}))
        return parts

    def _still(self) -> Still:
        """Return the copy, which is drawn only once for each view."""
        if self._last_still is None or self._last_still[0] != self._view:
            page = Page(verdict="", facts=[], parts=self._still_parts())
            self._last_still = self._view, Still(page.as_html(), page.as_text().strip())
        return self._last_still[1]

    def __repr__(self) -> str:
        return tr("Timeline of {what}", what=", ".join(self._subject.facts))


def _pixels(request: dict[str, Any]) -> int:
    return min(max(int(request["width"]), 1), _MOST_PIXELS)


def _in_microseconds(start: float, end: float) -> tuple[float, float]:
    """Return two times as `select` takes them, to the nanosecond."""
    return round(start / 1000, 3), round(end / 1000, 3)
