"""A figure that follows a notebook's dark theme.

It is shown as any other figure is, and the browser inverts it. A style that does so cannot be in the picture's own
output, since a notebook shows only one form of each. So it is an output of its own, just before the picture.
"""

from __future__ import annotations

from matplotlib import figure, get_backend
from matplotlib.colors import to_rgba

# The first rule hides the style's own output. The second inverts the next one, in JupyterLab and in VS Code.
_STYLE = (
    '<style class="npuprof-plot">'
    ".jp-OutputArea-child:has(.npuprof-plot){display:none!important}"
    '[data-jp-theme-light="false"] .jp-OutputArea-child:has(.npuprof-plot)+* .jp-OutputArea-output>img,'
    ".vscode-dark .output_container:has(.npuprof-plot)+* img"
    "{filter:invert(0.93) hue-rotate(180deg)}"
    "</style>"
)
_LIGHT_FROM = 0.5


class Figure(figure.Figure):
    """Turns dark with the notebook, unless it is dark already. It has matplotlib's name, which its text shows."""

    def _repr_mimebundle_(self, **_: object) -> None:
        """Send the style, and leave the picture to IPython's own formatters."""
        if "inline" in get_backend() and self.axes and self._is_light():
            from IPython.display import publish_display_data

            publish_display_data({"text/html": _STYLE, "text/plain": ""})

    def _is_light(self) -> bool:
        *rgb, opacity = to_rgba(self.get_facecolor())
        return opacity == 1 and sum(rgb) / len(rgb) > _LIGHT_FROM
