"""Defaults for the capture flags, as ``%config NpuProfile.level = "L1"`` sets them."""

from __future__ import annotations

from typing import Any

import traitlets
from IPython.core.magic import Magics

from npuprof_nb.model.options import FLAG_FIELDS
from npuprof_nb.model.settings import SCHEDULE_HELP, SETTINGS


def _traits() -> dict[str, Any]:
    unset: dict[str, Any] = {"default_value": None, "allow_none": True}
    traits: dict[str, Any] = {
        name: traitlets.Int(min=int(name == "active"), help=help, **unset) for name, help in SCHEDULE_HELP.items()
    }
    for option in FLAG_FIELDS:
        flag, help = option.metadata["flag"], option.metadata["help"]
        if "choices" in flag:
            traits[option.name] = traitlets.CaselessStrEnum(flag["choices"], help=help, **unset)
        else:
            traits[option.name] = (traitlets.Any if flag else traitlets.Bool)(help=help, **unset)
    return {name: trait.tag(config=True) for name, trait in traits.items()}


def _defaults(self: Any) -> dict[str, Any]:
    return {name: value for name in SETTINGS if (value := getattr(self, name)) is not None}


# One trait for each flag, so the class is built rather than written out.
WithSettings: Any = type(Magics)("WithSettings", (Magics,), _traits() | {"defaults": _defaults, "__module__": __name__})
