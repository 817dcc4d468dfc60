"""The HTML templates. Every value is escaped."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from npuprof_nb.model.language import language, tr

if TYPE_CHECKING:
    import jinja2


@cache
def _environment() -> jinja2.Environment:
    import jinja2  # A command that prints text does without it.

    loader = jinja2.PackageLoader("npuprof_nb.views")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.globals |= {"tr": tr, "language": language}
    return environment


def render(template: str, **values: object) -> str:
    """Fill in the template of this name from the folder ``templates``."""
    return _environment().get_template(template).render(**values)
