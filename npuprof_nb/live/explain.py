"""Reading a slow capture and setting it against the healthy one. It runs in a process of its own."""

from __future__ import annotations

import fcntl
from pathlib import Path

from npuprof_nb.api.diff import Diff, diff
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.capture.parsing import is_parsed, parse_captures, raw_captures
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.language import ENGLISH, speaking
from npuprof_nb.model.watching import EXPLANATION_FILE
from npuprof_nb.readers.record import write_stored
from npuprof_nb.readers.watch.explanation import NO_HEALTHY_PROFILE, NO_SLOWER, PARTS, GrownPart, MeasuredExplanation

# A part is named if it has this share of what the step has gained.
_LEAST_SHARE = 0.3
_OUTSIDE = "(outside modules)"


def main(slow: str, healthy: str) -> None:
    """Store in the slow capture's folder what it shows. `healthy` is empty if there is no such capture."""
    with speaking(ENGLISH):
        try:
            profile = _parsed(Path(slow))
            explanation = MeasuredExplanation(text=NO_HEALTHY_PROFILE)
            if healthy:
                explanation = explain(diff(profile, _parsed(Path(healthy))))
        except Exception as error:
            why = str(error).splitlines()[0] if str(error) else repr(error)
            explanation = MeasuredExplanation(text=f"Its profile could not be compared: {why}")
    write_stored(Path(slow, EXPLANATION_FILE), explanation)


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


def explain(slow: Diff) -> MeasuredExplanation:
    """Return which part of the step has grown most, and the module or operator behind that if one stands out."""
    overall = slow.overall.set_index("metric")["delta_us"]
    gained_us = overall["step"]
    if not gained_us > 0:
        return MeasuredExplanation(text=NO_SLOWER)
    part = overall.reindex(list(PARTS)).idxmax()
    grown = GrownPart(part=part, delta_us=float(overall[part]))
    if part == "computing":
        if module := _grown_module(slow, gained_us):
            grown.module, grown.culprit_us = module
        elif operator := _grown_operator(slow, gained_us):
            grown.operator, grown.culprit_us = operator
    return MeasuredExplanation(text=grown.in_words(), grown=grown)


def _grown_module(slow: Diff, gained_us: float) -> tuple[str, float] | None:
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
    return str(name), float(grown_us.max())


def _grown_operator(slow: Diff, gained_us: float) -> tuple[str, float] | None:
    operators = slow.operators
    grown_us = operators["delta_us"].groupby(operators["name"]).sum()
    if grown_us.empty or grown_us.max() < _LEAST_SHARE * gained_us:
        return None
    return str(grown_us.idxmax()), float(grown_us.max())
