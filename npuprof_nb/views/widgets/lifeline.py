"""The widgets that notice when their kernel is gone, or their still copy can no longer be redrawn."""

from __future__ import annotations

from pathlib import Path

import anywidget
import traitlets

from npuprof_nb.model.language import tr

_TEMPLATES = Path(__file__).parents[1] / "templates"


def read_templates(*names: str) -> str:
    """Return these scripts or styles as one text."""
    return "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in names)


class Lifeline(anywidget.AnyWidget):
    """A widget whose script begins with lifeline.js, which explains `page`. It shows `warning` after a reload."""

    page = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    warning = traitlets.Unicode().tag(sync=True)

    def gain_a_still(self) -> None:
        """Take the next page that shows this widget for the one that has its still copy."""
        self.warning = tr("The page was reloaded, so saving no longer keeps changes to this view. Run the cell again.")
        self.page = ""


class Sentinel(Lifeline):
    """A child for a box of the library's widgets. It shows nothing while all is well."""

    _esm = read_templates("lifeline.js", "sentinel.js")
