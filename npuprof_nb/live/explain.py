"""Reading a slow capture and setting it against the healthy one. It runs in a process of its own."""

from __future__ import annotations

import fcntl
from pathlib import Path

from npuprof_nb.api.diff import Diff, diff
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.capture.parsing import is_parsed, parse_captures, raw_captures
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.units import duration
from npuprof_nb.model.watching import EXPLANATION_FILE, Explanation
from npuprof_nb.readers.record import write_stored

# A part is named if it has this share of what the step has gained.
_LEAST_SHARE = 0.3
_PARTS = {"computing": "computing", "exposed_communication": "exposed communication", "free": "waiting for the host"}
_OUTSIDE = "(outside modules)"


def main(slow: str, healthy: str) -> None:
    """Store in the slow capture's folder what it shows. `healthy` is empty if there is no such capture."""
    try:
        profile = _parsed(Path(slow))
        text = "There is no healthy profile to set its profile against."
        if healthy:
            text = in_words(diff(profile, _parsed(Path(healthy))))
    except Exception as error:
        text = f"Its profile could not be compared: {str(error).splitlines()[0] if str(error) else repr(error)}"
    write_stored(Path(slow, EXPLANATION_FILE), Explanation(text=text))


def _parsed(folder: Path) -> Profile:
    """Return the steps of a capture that can be compared, after parsing it if that is needed."""
    if raw := raw_captures(folder):
        with (folder / ".lock").open("w") as lock:  # The reader of an earlier slowdown may be at the healthy one.
            fcntl.flock(lock, fcntl.LOCK_EX)
            parse_captures([capture for capture in raw if not is_parsed(capture)], progress=False)
    profile = load(folder)
    steps = profile.steps["step"].dropna().unique().tolist()
    if len(steps) < 2:
        return profile
    return profile.select(steps=steps[1:])  # The first holds the start of the tracer of stacks, which can take long.


def in_words(slow: Diff) -> str:
    """Return which part of the step has grown most, and the module or operator behind that if one stands out."""
    overall = slow.overall.set_index("metric")["delta_us"]
    gained_us = overall["step"]
    if not gained_us > 0:
        return "Under the profiler, these steps were no slower than the healthy ones."
    part = overall.reindex(list(_PARTS)).idxmax()
    text = f"Under the profiler, {_PARTS[part]} takes {duration(overall[part])} more a step than when healthy"
    if part == "computing" and (culprit := _grown_module(slow, gained_us) or _grown_operator(slow, gained_us)):
        text += f", {culprit}"
    return f"{text}."


def _grown_module(slow: Diff, gained_us: float) -> str | None:
    try:
        modules = slow.modules
    except MissingDataError:
        return None
    modules = modules[modules["path"].notna() & (modules["path"] != _OUTSIDE)]
    grown_us = modules["delta_us"].groupby(modules["path"]).sum()
    if grown_us.empty or grown_us.max() < _LEAST_SHARE * gained_us:
        return None
    path = grown_us.idxmax()
    attributes = modules.loc[modules["path"] == path, "attribute"].dropna()
    name = f"{path} ({attributes.iloc[0]})" if len(attributes) else path
    return f"{duration(grown_us.max())} of it in the module {name}"


def _grown_operator(slow: Diff, gained_us: float) -> str | None:
    operators = slow.operators
    grown_us = operators["delta_us"].groupby(operators["name"]).sum()
    if grown_us.empty or grown_us.max() < _LEAST_SHARE * gained_us:
        return None
    return f"{duration(grown_us.max())} of it in {grown_us.idxmax()}"
