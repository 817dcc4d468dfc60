"""Which host events mark a step or the call of a module, as their names tell."""

from __future__ import annotations

import re
from urllib.parse import unquote

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import TEXT, Integers, coded

STEP_PREFIX = "ProfilerStep#"
_STEP_NUMBER = re.compile(r"[0-9]{1,18}")  # It must fit in an int64.
# "nn.Module: Linear_3" from the profiler, "nn.Module: Linear (layers.0.fc)" from the kit, or a range's bare label.
_MODULE = re.compile(r"(?s)^(?P<prefix>nn\.Module: )?(?P<module>.*?)(?:(?P<instance>_\d+)| \((?P<attribute>.*)\))?$")
# A kind's code is its position in a list of kinds that begins with these.
_KINDS_BY_NAME = ("step", "module", "range")
_STEP_CODE = _KINDS_BY_NAME.index("step")
_MODULE_CODE = _KINDS_BY_NAME.index("module")
_RANGE_CODE = _KINDS_BY_NAME.index("range")


def describe_marks(events: pd.DataFrame, names: list[str], name_codes: Integers) -> None:
    """Set the events' `kind`, `module` and `attribute`, as categories. Their names are ``names[name_codes]``.

    Of the events that mark the same step or call, one keeps that kind and the others become ranges.
    """
    kinds, kind_codes = _coded_kinds(events["kind"], names, name_codes)

    steps = np.flatnonzero(kind_codes == _STEP_CODE)
    is_repeat = pd.Series(name_codes[steps]).duplicated()
    kind_codes[steps[is_repeat]] = _RANGE_CODE

    modules = np.flatnonzero(kind_codes == _MODULE_CODE)
    used_codes, label_of_module = np.unique(name_codes[modules], return_inverse=True)
    labels = [names[code] for code in used_codes]
    is_superseded = _superseded(labels)[label_of_module]
    kind_codes[modules[is_superseded]] = _RANGE_CODE
    events["kind"] = coded(kinds, kind_codes)

    label_codes = np.full(len(events), -1)
    label_codes[modules] = np.where(is_superseded, -1, label_of_module)
    parts = pd.Series([unquote(label) for label in labels], dtype=TEXT).str.extract(_MODULE)
    for part in ("module", "attribute"):
        events[part] = coded(parts[part], label_codes)


def _coded_kinds(given: pd.Series, names: list[str], name_codes: Integers) -> tuple[list[str], Integers]:
    """Return a list of kinds, and each event's position in it. A kind that a name tells overrides the given one."""
    given_codes, given_kinds = pd.factorize(given)
    kinds = list(dict.fromkeys([*_KINDS_BY_NAME, *given_kinds.tolist()]))
    as_given = np.array([*map(kinds.index, given_kinds.tolist()), -1])[given_codes]  # The last is for NA.
    by_name = np.array([_kind_code_by_name(name) for name in names])[name_codes]
    return kinds, np.where(by_name >= 0, by_name, as_given)


def _kind_code_by_name(name: str) -> int:
    """Return the code of the kind that a name tells, or -1."""
    if name.startswith(STEP_PREFIX) and _STEP_NUMBER.fullmatch(name, len(STEP_PREFIX)):
        return _STEP_CODE
    if name.startswith(("Optimizer.", "enumerate(DataLoader)#")):  # Ranges that not every format tells from operators
        return _RANGE_CODE
    if name.startswith("nn.Module: "):
        return _MODULE_CODE
    return -1


def _superseded(labels: list[str]) -> npt.NDArray[np.bool_]:
    """Return which labels of modules yield to better ones: the kit's are best, and then the profiler's."""
    origins = [_origin(label) for label in labels]
    for best in ("kit", "profiler"):
        if best in origins:
            return np.array([origin != best for origin in origins])
    return np.zeros(len(labels), bool)


def _origin(label: str) -> str:
    """Return what marked a module with this label: the ``kit``, the ``profiler``, or a user's ``range``."""
    match = _MODULE.fullmatch(label)
    if not (match and match["prefix"]):
        return "range"
    if match["instance"]:
        return "profiler"
    return "kit"
