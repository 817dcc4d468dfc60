"""What live views need of IPython: an output that is redrawn, a widget with a still copy, and ``%config``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from npuprof_nb.views.templating import render

if TYPE_CHECKING:
    from npuprof_nb.views.widgets.lifeline import Lifeline


def configured_magics() -> Any:
    """Return the object whose traits ``%config NpuProfile`` sets, or None where the magics are not loaded."""
    shell = get_ipython()
    if shell is None:
        return None
    return shell.magics_manager.registry.get("NpuProfile")


class Redrawn:
    """One output, in the cell that runs when it is first shown. Any thread may then redraw it, during any cell."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, bundle: dict[str, str]) -> None:
        """Show data by MIME type, in place of what was shown before."""
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


@dataclass(frozen=True)
class Still:
    """What a widget shows, as HTML without scripts and as text."""

    html: str
    text: str


class Live(ABC):
    """Something that displays as its `widget`, followed by a still copy of what that shows.

    The copy is what a notebook keeps when it is saved, exported or not trusted, so a subclass calls `_redraw_stills`
    after each change. They are two outputs, because JupyterLab shows an error in place of one that has lost its widget.
    """

    widget: Any

    def __init__(self, lifeline: Lifeline) -> None:
        """`lifeline` is the widget itself, or one of its children."""
        self._lifeline = lifeline
        self._stills: list[Redrawn] = []

    @abstractmethod
    def _still(self) -> Still:
        """Return what to show without widgets."""

    def _title(self) -> str:
        """Return the line that stands in the widget's place where that cannot run. It is never brought up to date."""
        return repr(self)

    def _redraw_stills(self) -> None:
        """Bring the copy up to date wherever it is displayed."""
        if self._stills:
            bundle = self._still_bundle()
            for output in self._stills:
                output.show(bundle)

    def _still_bundle(self) -> dict[str, str]:
        still = self._still()
        return {"text/html": render("still.html", html=still.html), "text/plain": still.text}

    def _ipython_display_(self) -> None:
        still = self._still_bundle()
        self._lifeline.gain_a_still()
        bundle = self.widget._repr_mimebundle_()
        if isinstance(bundle, tuple):  # The data, and then its metadata
            bundle = bundle[0]
        display(bundle | {"text/plain": self._title()}, raw=True)
        output = Redrawn()
        output.show(still)
        self._stills.append(output)
