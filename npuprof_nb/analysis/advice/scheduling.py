"""What a server runs when: prompts that hold up the running requests, and stretches without any request."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.engines import remedies
from npuprof_nb.analysis.advice.rule import Finding, family, on_devices
from npuprof_nb.analysis.advice.serving_gaps import DECODING, serving_gaps
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.model.columns import aggregated
from npuprof_nb.model.language import sentences, tr, tr_count
from npuprof_nb.model.units import duration


def _in_decode_or_mixed(analyses: Analyses) -> list[Analyses]:
    """Return the analyses of the decode steps, or else of the mixed ones, or none."""
    return [analyses.in_phase(phase) for phase in DECODING if phase in analyses.basis.phases][:1]


RULES, rule = family(scope=_in_decode_or_mixed)

# A wait for a token is a stall from this many median decode steps. Stalls count from this share of decode's time.
_STEPS_IN_A_STALL = 4
_NOTABLE_SHARE = 0.1
# Without a decode step to compare with, mixed steps are too long from this time and above this many tokens.
_LONG_MIXED_STEP_US = 100_000
_SMALL_CHUNK_TOKENS = 2048


@dataclass(frozen=True)
class _Stalls:
    """The times that running requests waited long for a token, on one device.

    Attributes
    ----------
    time_us
        What they add to the mean decode step.
    usual_us
        The median decode step.
    is_sure
        Whether the steps show that requests were running during the longest.
    step, tokens
        The longest step of the longest stall, and its tokens where those are known.
    """

    count: int
    time_us: float
    longest_us: float
    usual_us: float
    is_sure: bool
    step: int
    tokens: int | None


def _steps_in_order(analyses: Analyses) -> pd.DataFrame:
    """Return the steps of the device that decodes most. One that is not whole has no phase."""
    steps = analyses.steps.rows.dropna(subset="step").fillna({"device": -1})
    device = steps.loc[steps["phase"].isin(DECODING), "device"].mode()[0]
    steps = steps[steps["device"] == device].sort_values("start_ns", kind="stable", ignore_index=True)
    passes = serving_gaps(analyses).passes
    after_pauses = passes.loc[passes["follows_pause"] & (passes["device"] == device), "step"]
    return steps.assign(phase=steps["phase"].where(steps["complete"]), follows_pause=steps["step"].isin(after_pauses))


def _waits(steps: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each mixed step, and for each run of prefill steps that running requests had to sit out.

    Requests ran on if more decode after the run than it prefilled. Where its batch is unknown, that is assumed of a
    run between two steps of several requests. A server that had paused had none running.
    """
    is_prefill, is_decoding = steps["phase"].isin(["prefill"]), steps["phase"].isin(DECODING)
    batch = steps["batch"].astype("float64")
    decoding_batch = batch.where(is_decoding)
    same_window = steps["window"].fillna(0).diff().fillna(0) == 0
    continues_a_run = is_prefill & is_prefill.shift(fill_value=False) & same_window
    steps = steps.assign(
        run=(~continues_a_run).cumsum(),
        batch=batch,
        lacks_batch=batch.isna(),
        before=decoding_batch.shift().where(same_window).fillna(0),
        after=decoding_batch.where(same_window).shift(-1).fillna(0),
    )
    runs = steps[is_prefill | steps["phase"].isin(["mixed"])].groupby("run")
    waits = aggregated(
        runs,
        phase=("phase", "first"),
        wait_us=("step_us", "sum"),
        longest=("step_us", "idxmax"),
        prefilled=("batch", "sum"),
        lacks_batch=("lacks_batch", "any"),
        follows_pause=("follows_pause", "any"),
        before=("before", "first"),
        after=("after", "last"),
    )
    ran_on = ~waits["lacks_batch"] & (waits["before"] > 0) & (waits["after"] > waits["prefilled"])
    may_have_run_on = waits["lacks_batch"] & (waits["before"] > 1) & (waits["after"] > 1)
    is_sure = waits["phase"].isin(["mixed"]) | ran_on
    return waits.assign(is_sure=is_sure)[(is_sure | may_have_run_on) & ~waits["follows_pause"]]


def _measure_stalls(steps: pd.DataFrame) -> _Stalls | None:
    decode_us = steps.loc[steps["phase"].isin(["decode"]), "step_us"]
    usual_us = decode_us.median()
    waits = _waits(steps)
    stalls = waits[waits["wait_us"] >= _STEPS_IN_A_STALL * usual_us]
    # A mixed step does a decode step's work too.
    lost_us = float(stalls["wait_us"].sum() - usual_us * stalls["phase"].isin(["mixed"]).sum())
    if stalls.empty or lost_us < _NOTABLE_SHARE * decode_us.sum():
        return None
    worst = stalls.loc[stalls["wait_us"].idxmax()]
    step = steps.loc[worst["longest"]]
    return _Stalls(
        count=len(stalls),
        time_us=lost_us / len(decode_us),
        longest_us=worst["wait_us"],
        usual_us=usual_us,
        is_sure=bool(worst["is_sure"]),
        step=int(step["step"]),
        tokens=None if pd.isna(step["tokens"]) else int(step["tokens"]),
    )


def _smaller_chunks(analyses: Analyses) -> str:
    settings = remedies(
        analyses,
        vllm=tr("keep chunked prefill on and lower --max-num-batched-tokens"),
        sglang=tr("lower --chunked-prefill-size and pass --enable-mixed-chunk"),
    )
    opening = tr("Prefill in smaller chunks beside decode, which delays first tokens, or on instances of its own.")
    return sentences(opening, settings)


def _long_mixed_steps(analyses: Analyses, steps: pd.DataFrame) -> Finding | None:
    """Report long mixed steps where no step only decodes, so that what they cost is unknown."""
    mixed = steps[steps["phase"].isin(["mixed"])].dropna(subset="tokens")
    if mixed.empty:
        return None
    step_us, tokens = mixed["step_us"].median(), mixed["tokens"].median()
    if step_us < _LONG_MIXED_STEP_US or tokens <= _SMALL_CHUNK_TOKENS:
        return None
    finding = tr(
        "Prefill stalls decode: a mixed step of {tokens:,.0f} tokens takes {time}, "
        "and gives each running request only one token. The profile has no decode step to compare with.",
        tokens=tokens,
        time=duration(step_us),
    )
    return Finding(
        None,
        finding,
        _smaller_chunks(analyses),
        f"step {mixed['step'][mixed['step_us'].idxmax()]}",
        longest=longest_of(mixed, "step_us"),
    )


@rule("--level L0", on_devices)
def prefill_stalls(analyses: Analyses) -> Finding | None:
    """Report prefill during which running requests wait for many decode steps' time."""
    steps = _steps_in_order(analyses)
    if analyses.steps.phase != "decode":
        return _long_mixed_steps(analyses, steps)
    stalls = _measure_stalls(steps)
    if stalls is None:
        return None
    waiting = tr("running requests wait") if stalls.is_sure else tr("any request that is still running waits")
    finding = tr_count(
        stalls.count,
        "Prefill stalls decode once: {requests_wait} up to {longest} for a token, where a decode step takes {usual}. "
        "That adds {time} a decode step.",
        "Prefill stalls decode {count:,} times: {requests_wait} up to {longest} for a token, "
        "where a decode step takes {usual}. That adds {time} a decode step.",
        requests_wait=waiting,
        longest=duration(stalls.longest_us),
        usual=duration(stalls.usual_us),
        time=duration(stalls.time_us),
    )
    where = f"step {stalls.step}"
    if stalls.tokens is not None:
        where = tr("step {step}, of {tokens:,} tokens", step=stalls.step, tokens=stalls.tokens)
    return Finding(
        stalls.time_us,
        finding,
        _smaller_chunks(analyses),
        where,
        longest=longest_of(steps[steps["step"] == stalls.step], "step_us"),
    )


@rule("--level L0", on_devices)
def idle_server(analyses: Analyses) -> Finding | None:
    """Report pauses between steps, which count in the free time although they are no cost of a step."""
    measured = serving_gaps(analyses)
    pauses_us = measured.pauses.groupby("of")["duration_us"].sum()
    if pauses_us.empty:
        return None
    steps = measured.passes["step"]
    return Finding(
        None,
        tr_count(
            steps[pauses_us.index].nunique(),
            "The device pauses before {count:,} step, for up to {time}, as when a server waits for requests. "
            "The steps' free time includes that.",
            "The device pauses before {count:,} steps, for up to {time}, as when a server waits for requests. "
            "The steps' free time includes that.",
            time=duration(pauses_us.max()),
        ),
        tr("Profile under a steady load. If requests were waiting, p.gaps() and p.timeline() show what the host did."),
        tr("before step {step}", step=steps[pauses_us.idxmax()]),
        longest=longest_of(measured.pauses),
    )
