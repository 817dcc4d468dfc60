"""What live views need of IPython: an output that is redrawn, a widget with a still copy, and ``%config``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from npuprof_nb.views.pages.page import Page
from npuprof_nb.views.templating import render

# This style is part of a running widget, so the still copy is hidden only while there is one.
HIDE_STILL = ".jp-OutputArea:has(.npuprof-live) .jp-OutputArea-child:has(.npuprof-still) { display: none; }"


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


class Live(ABC):
    """Something that displays as its `widget`, followed by a still copy.

    They are two outputs, because JupyterLab shows an error in place of one that has lost its widget.
    """

    widget: Any

    @abstractmethod
    def _still(self) -> Page:
        """Return what to show without widgets."""

    def _ipython_display_(self) -> None:
        still = self._still()
        bundle = self.widget._repr_mimebundle_()
        if isinstance(bundle, tuple):  # The data, and then its metadata
            bundle = bundle[0]
        display(bundle | {"text/plain": repr(self)}, raw=True)
        display({"text/html": render("still.html", page=still), "text/plain": still.as_text()}, raw=True)
