"""The ranges with which vLLM and SGLang mark their steps, their warm-up and the recording of their graphs."""

from __future__ import annotations

import re

import pandas as pd

from npuprof_nb.analysis.steps.host import events_named
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.timelines import end_ns

_DESCRIPTION = {"phase": TEXT, "batch": INTEGER, "tokens": INTEGER}
_MAY_BE_A_STEP = r"^step\[|^execute_"
_SGLANG = re.compile(r"step\[(?P<mode>[A-Z0-9_]+) bs=(?P<batch>\d{1,9})(?: toks=(?P<tokens>\d{1,12}))?")
_VLLM = re.compile(
    r"execute_(?:\d+_)?context_(?P<prefills>\d{1,9})(?:\((?:sq)?(?P<prefill_tokens>\d{1,12})[^)]*\))?"
    r"_generation_(?P<decodes>\d{1,9})(?:\((?:sq)?(?P<decode_tokens>\d{1,12}))?"
)
# SGLang's other modes are a draft model's share of a step, or a rank that only keeps the others company.
_SGLANG_PHASES = {
    "EXTEND": "prefill",
    "SPLIT_PREFILL": "prefill",
    "MIXED": "mixed",
    "DECODE": "decode",
    "TARGET_VERIFY": "decode",
}
_GRAPH_CAPTURE = r"^capture_\d+_"
_WARM_UP = r"(?i)warm.?up|dummy_run|profile_run"

Description = tuple[str | None, int | None, int | None]
_NO_STEP: Description = (None, None, None)


def annotated_steps(events: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return the engine's steps as the table ``step_marks`` with phase, batch and tokens, or None if it marked none."""
    if events is None:
        return None
    ranges = events_named(_ranges(events), _MAY_BE_A_STEP)
    if ranges.empty:
        return None
    codes, names = pd.factorize(ranges["name"])
    described = pd.DataFrame([_described(name) for name in names], columns=list(_DESCRIPTION)).astype(_DESCRIPTION)
    marks = ranges.reset_index(drop=True).join(described.iloc[codes].reset_index(drop=True)).dropna(subset="phase")
    if marks.empty:
        return None
    # One step can have both kinds of range, one within the other.
    marks = marks.sort_values("start_ns", kind="stable")
    is_outermost = marks["start_ns"] >= pd.Series(end_ns(marks), marks.index).cummax().shift(fill_value=0)
    marks = marks.groupby(is_outermost.cumsum().to_numpy("int64")).first().reset_index(drop=True)
    return marks.assign(step=pd.array(marks.index, INTEGER), window=pd.Series(dtype=INTEGER))


def graph_captures(events: pd.DataFrame) -> pd.DataFrame:
    """Return the ranges in which an engine records a graph."""
    return events_named(_ranges(events), _GRAPH_CAPTURE)


def warm_ups(events: pd.DataFrame) -> pd.DataFrame:
    """Return the ranges that are named as a warm-up."""
    return events_named(_ranges(events), _WARM_UP)


def _ranges(events: pd.DataFrame) -> pd.DataFrame:
    # Not every format tells a range from an operator.
    return events.loc[events["kind"].isin(["range", "operator"]), ["name", "start_ns", "duration_us"]]


def _described(name: str) -> Description:
    """Return the phase, batch and tokens that a range's name gives."""
    if match := _SGLANG.match(name):
        batch = int(match["batch"])
        tokens = batch if match["mode"] == "DECODE" else _number(match["tokens"])
        return _SGLANG_PHASES.get(match["mode"]), batch, tokens
    if match := _VLLM.match(name):
        return _described_by_vllm(match)
    return _NO_STEP


def _described_by_vllm(match: re.Match[str]) -> Description:
    prefills, decodes = int(match["prefills"]), int(match["decodes"])
    tokens = None
    if match["prefill_tokens"] and match["decode_tokens"]:
        tokens = int(match["prefill_tokens"]) + int(match["decode_tokens"])
    if prefills and decodes:
        return "mixed", prefills + decodes, tokens
    if prefills:
        return "prefill", prefills, tokens
    if decodes:
        return "decode", decodes, tokens
    return _NO_STEP


def _number(digits: str | None) -> int | None:
    if digits is None:
        return None
    return int(digits)
