"""Defaults for the capture flags, and the language, as ``%config NpuProfile.level = "L1"`` sets them."""

from __future__ import annotations

from dataclasses import Field
from typing import Any

import traitlets
from IPython.core.magic import Magics

from npuprof_nb.model.language import LANGUAGES, set_language
from npuprof_nb.model.options import FLAG_FIELDS
from npuprof_nb.model.schedule import least_allowed
from npuprof_nb.model.settings import SCHEDULE_HELP, SETTINGS

# Every setting begins as None, which leaves it to the flags and the capture's own default.
_UNSET: dict[str, Any] = {"default_value": None, "allow_none": True}


def _traits() -> dict[str, Any]:
    """Return a configurable trait for each number of a schedule, and for each capture option."""
    traits: dict[str, Any] = {}
    for name, help in SCHEDULE_HELP.items():
        traits[name] = traitlets.Int(min=least_allowed(name), help=help, **_UNSET)
    for option in FLAG_FIELDS:
        traits[option.name] = _trait_for(option)
    return {name: trait.tag(config=True) for name, trait in traits.items()}


def _trait_for(option: Field[Any]) -> Any:
    flag = option.metadata["flag"]
    help = option.metadata["help"]
    if "choices" in flag:
        return traitlets.CaselessStrEnum(flag["choices"], help=help, **_UNSET)
    if flag:
        return traitlets.Any(help=help, **_UNSET)
    return traitlets.Bool(help=help, **_UNSET)


def _defaults(self: Any) -> dict[str, Any]:
    """Return the settings that have been given a value."""
    values = {name: getattr(self, name) for name in SETTINGS}
    return {name: value for name, value in values.items() if value is not None}


@traitlets.observe("lang")
def _follow_the_language(self: Any, change: dict[str, Any]) -> None:
    set_language(change["new"])


_language = traitlets.CaselessStrEnum(LANGUAGES, help="the language of verdicts, findings and pages", **_UNSET)

# A Magics with those traits and the method `defaults`. It has a trait for each flag, so it is built, not written out.
_members = _traits() | {"defaults": _defaults, "__module__": __name__}
_members |= {"lang": _language.tag(config=True), "_follow_the_language": _follow_the_language}
_metaclass = type(Magics)
WithSettings: Any = _metaclass("WithSettings", (Magics,), _members)
