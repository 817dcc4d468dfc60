"""Lets plots share an axis, as with ``subplots(sharex=True)``: in one unit, and each with all its bars and labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

from npuprof_nb.model import units
from npuprof_nb.views.plots import fonts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

Direction = Literal["x", "y"]
# A unit's name, and its size in microseconds or bytes
Unit = tuple[str, float]

MIB: Unit = ("MiB", 2**20)
GIB: Unit = ("GiB", 2**30)
_DIRECTIONS: tuple[Direction, ...] = ("x", "y")
_SIDE_OF_LABELS = {"x": "labelbottom", "y": "labelleft"}


@dataclass
class _Use:
    """What a plot has put on an axis: a unit by its quantity, or labels by their places."""

    units: dict[str, Unit] = field(default_factory=dict)
    labels: dict[int, str] | None = None


_uses: WeakKeyDictionary[Axis, _Use] = WeakKeyDictionary()


def time_unit(ax: Axes, direction: Direction, largest_us: float) -> Unit:
    """Return the unit of time that an axis has from another plot, or else one for times up to `largest_us`."""
    return _unit(ax, direction, "time", units.time_unit(largest_us))


def memory_unit(ax: Axes, direction: Direction, preferred: Unit) -> Unit:
    """Return the unit of memory that an axis has from another plot, or else the `preferred` one."""
    return _unit(ax, direction, "memory", preferred)


def set_labels(ax: Axes, direction: Direction, places: Iterable[int], texts: Iterable[str], **font: Any) -> None:
    """Label places on an axis. Plots that share it and label it differently each show their own labels."""
    from matplotlib.axis import Ticker

    axis = _axis(ax, direction)
    labels = dict(zip(places, texts, strict=True))
    font |= fonts.plain_text(labels.values())
    if any(use.labels not in (None, labels) for use in _other_uses(ax, direction)):
        axis.major = Ticker()  # Shared axes have one, and so the same labels.
        for each in [ax, *_drawn_siblings(ax, direction)]:
            each.tick_params(direction, **{_SIDE_OF_LABELS[direction]: True})
    axis.set_ticks(list(labels), list(labels.values()), **font)
    _uses[axis] = _Use(labels=labels)
    for sibling in _siblings(ax, direction):
        if _axis(sibling, direction).major is axis.major:
            for label in _axis(sibling, direction).get_ticklabels():
                label.set(**font)


@contextmanager
def keeping_others_in_view(ax: Axes) -> Iterator[None]:
    """Widen the limits that a plot sets within the block, to hold what was drawn before on a shared axis."""
    earlier = {each: _limits(ax, each) for each in _DIRECTIONS if _drawn_siblings(ax, each)}
    yield
    for direction, limits in earlier.items():
        ends = [*limits, *_limits(ax, direction)]
        widened = sorted([min(ends), max(ends)], reverse=bool(_axis(ax, direction).get_inverted()))
        getattr(ax, f"set_{direction}lim")(widened, auto=None)


def _unit(ax: Axes, direction: Direction, quantity: str, preferred: Unit) -> Unit:
    unit = next((use.units[quantity] for use in _other_uses(ax, direction) if quantity in use.units), preferred)
    _uses[_axis(ax, direction)] = _Use(units={quantity: unit})
    return unit


def _other_uses(ax: Axes, direction: Direction) -> list[_Use]:
    return [_uses.get(_axis(sibling, direction), _Use()) for sibling in _drawn_siblings(ax, direction)]


def _drawn_siblings(ax: Axes, direction: Direction) -> list[Axes]:
    return [sibling for sibling in _siblings(ax, direction) if sibling.has_data()]


def _siblings(ax: Axes, direction: Direction) -> list[Axes]:
    """Return the other axes that share this axis."""
    return [sibling for sibling in getattr(ax, f"get_shared_{direction}_axes")().get_siblings(ax) if sibling is not ax]


def _axis(ax: Axes, direction: Direction) -> Axis:
    return ax.xaxis if direction == "x" else ax.yaxis


def _limits(ax: Axes, direction: Direction) -> tuple[float, float]:
    return ax.get_xlim() if direction == "x" else ax.get_ylim()
