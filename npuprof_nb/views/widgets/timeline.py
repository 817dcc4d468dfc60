"""The timeline widget. Its canvas asks for one frame at a time, and timeline.js draws it."""

from __future__ import annotations

import base64
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets

from npuprof_nb.analysis.lanes import Lanes, Strip
from npuprof_nb.model.info import Info
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Page
from npuprof_nb.views.plots import canvas, timeline_plot
from npuprof_nb.views.widgets.live import HIDE_STILL, Live

_FILES = Path(__file__).parents[1] / "templates"
_FIRST_WIDTH = 900
_MAX_WIDTH = 4000


class _Canvas(anywidget.AnyWidget):
    _esm = (_FILES / "timeline.js").read_text(encoding="utf-8")
    _css = (_FILES / "timeline.css").read_text(encoding="utf-8") + HIDE_STILL
    scene = traitlets.Dict().tag(sync=True)


class TimelineView(Live):
    """Get it from `Profile.timeline`."""

    def __init__(self, lanes: Lanes, info: Info) -> None:
        self._lanes, self._info = lanes, info
        shown = [lanes.kinds[code] for code in np.flatnonzero(np.bincount(lanes.kind_codes[lanes.lane_of >= 0]))]
        scene = {
            "length": lanes.length_ns,
            "lanes": [[lane.section, lane.label, lane.kind] for lane in lanes.lanes],
            "colours": {kind: colour for kind, colour in wording.KIND_COLOURS.items() if kind in shown},
            "caveats": timeline_plot.caveats(lanes, info),
            "frame": self._frame(0, lanes.length_ns, _FIRST_WIDTH, ""),
        }
        self.widget = _Canvas(scene=scene)
        self.widget.on_msg(lambda _, request, __: self.widget.send(self._answer(request)))

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        lanes, reply = self._lanes, {"view": request["view"], "type": request["type"]}
        if request["type"] == "frame":
            return reply | self._frame(request["start"], request["end"], request["width"], request["query"])
        if request["type"] == "pick":
            item = lanes.at(request["lane"], request["time"], request["reach"])
        else:
            item = lanes.next_match(request["query"], request["after"])
        if item is None:
            return reply
        facts = [[name, wording.shorten(str(value), 300)] for name, value in lanes.describe(item).items()]
        links = [[self._place(launch), self._place(kernel)] for launch, kernel in lanes.links(item)[0]]
        name, kind = wording.shorten(lanes.names[lanes.name_codes[item]], 600), lanes.kinds[lanes.kind_codes[item]]
        return reply | {
            "item": item,
            "name": name,
            "kind": kind,
            "place": self._place(item),
            "facts": facts,
            "links": links,
        }

    def _place(self, item: int) -> list[int]:
        return [int(each[item]) for each in (self._lanes.lane_of, self._lanes.start, self._lanes.end)]

    def _frame(self, start: float, end: float, width: int, query: str) -> dict[str, Any]:
        lanes = self._lanes
        strips = lanes.frame(start, end, min(max(int(width), 1), _MAX_WIDTH), query)
        used = np.unique(lanes.name_codes[np.concatenate([np.zeros(0, "int64"), *(strip.items for strip in strips)])])
        hits = lanes.matching(query) if query else None

        def described(strip: Strip) -> dict[str, Any]:
            items = strip.items
            return {
                "count": strip.count,
                "start": lanes.start[items].tolist(),
                "end": lanes.end[items].tolist(),
                "name": used.searchsorted(lanes.name_codes[items]).tolist(),
                "kind": lanes.kind_codes[items].tolist(),
                "hit": None if hits is None else hits[items].tolist(),
                "shares": None if strip.shares is None else _packed(np.ceil(strip.shares.clip(0, 1) * 255)),
                "matched": None if strip.matched is None else _packed(strip.matched),
            }

        return {
            "start": start,
            "end": end,
            "query": query,
            "matches": None if hits is None else int(hits.sum()),
            "names": [wording.shorten(timeline_plot.label(lanes.names[code]), 160) for code in used.tolist()],
            "kinds": lanes.kinds,
            "strips": list(map(described, strips)),
            "steps": timeline_plot.steps_within(lanes, start, end),
        }

    def _still(self) -> Page:
        lanes = self._lanes
        return Page("", [], canvas.pictures(lambda ax: timeline_plot.draw(lanes, 0, lanes.length_ns, self._info, ax)))

    def __repr__(self) -> str:
        return f"Timeline of {', '.join(wording.capture_facts(self._info))}"


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(values.astype("uint8").tobytes()).decode()
