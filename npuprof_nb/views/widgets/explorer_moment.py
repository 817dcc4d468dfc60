"""The controls by which a tab of the explorer chooses a moment: a slider, and a box that returns it to the peak."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets

from npuprof_nb.model.language import tr


@dataclass(frozen=True)
class Moments:
    """The moments from 0 to `last`, among which is the `peak`. `label` says what they count."""

    label: str
    last: int
    peak: int


def moment_controls() -> dict[str, Any]:
    """Return the slider ``moment`` and the box ``peak``, by name."""
    slider = widgets.IntSlider(
        description=tr("moment"),
        max=0,
        continuous_update=False,
        style={"description_width": "initial"},
        layout={"width": "700px", "max_width": "calc(100% - 12px)", "margin": "2px 12px 2px 0"},
    )
    box = widgets.Checkbox(True, description=tr("at the peak"), indent=False, layout={"width": "150px"})
    return {"moment": slider, "peak": box}


def offer(controls: dict[str, Any], moments: Moments) -> None:
    """Fit the slider to these moments, and put it at the peak if the box is ticked."""
    slider = controls["moment"]
    slider.description, slider.max = moments.label, moments.last
    if controls["peak"].value:
        slider.value = moments.peak


def chosen_moment(controls: dict[str, Any]) -> int | None:
    """Return the slider's moment, or None for the peak."""
    if controls["peak"].value:
        return None
    return controls["moment"].value
