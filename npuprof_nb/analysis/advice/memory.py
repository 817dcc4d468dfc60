"""Memory that runs out, grows, or is held without being used. These findings put bytes at stake, and no time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_devices, require
from npuprof_nb.analysis.advice.serving_gaps import decodes
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory import levels
from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.failure import failure_of, usable_bytes
from npuprof_nb.analysis.memory.fragmentation import fragmentation, segment_blocks
from npuprof_nb.analysis.memory.leaks import leaks, steps_left
from npuprof_nb.analysis.memory.loops import FEWEST_STEPS
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.units import size

RULES, rule = family()

# Leaks are worth a finding once they have come to this much. Without single allocations, it is the least rise of both
# the lowest and the highest level in every step.
_LEAST_GROWTH_BYTES = 2**20
# Without segments, reserved memory that is never allocated must reach both this share and this size.
_LEAST_UNUSED_SHARE = 0.4
_LEAST_UNUSED_BYTES = 2 * 2**30
# With them, what is stranded must reach both of these.
_LEAST_STRANDED_SHARE = 0.25
_LEAST_STRANDED_BYTES = 32 * 2**20
_LOOK_EARLIER = translatable("Look for a higher peak before the capture.")


@dataclass(frozen=True)
class _Growth:
    """How the allocated memory grows. `size_bytes` is what that has come to, and `source` the line that leaks most."""

    steps: int
    bytes_per_step: float
    size_bytes: int
    source: str | None = None
    steps_left: int | None = None


def _measure_leaks(analyses: Analyses) -> _Growth | None:
    ledger = ledger_of(analyses)
    found = leaks(ledger)
    if found["size_bytes"].sum() < _LEAST_GROWTH_BYTES:
        return None
    return _Growth(
        steps=ledger.steps.count,
        bytes_per_step=found["bytes_per_step"].sum(),
        size_bytes=int(found["size_bytes"].sum()),
        source=found["source"].iloc[0],
        steps_left=steps_left(ledger, found, usable_bytes(analyses, ledger)),
    )


def _measure_rising_levels(analyses: Analyses) -> _Growth | None:
    in_steps = levels.range_in_each_step(analyses.memory.dropna(subset="time_ns"), analyses.step_starts())
    require(len(in_steps) >= FEWEST_STEPS)
    rises = in_steps.diff().dropna()
    if not (rises >= _LEAST_GROWTH_BYTES).all(axis=None):
        return None
    return _Growth(len(in_steps), rises["max"].mean(), int(rises["max"].sum()))


def _measure_growth(analyses: Analyses) -> _Growth | None:
    """Return the growth by the single allocations, or where the profile has none, by the levels."""
    with suppress(MissingDataError):
        return _measure_leaks(analyses)
    return _measure_rising_levels(analyses)


@rule(translatable("--level L2 and --active 3"), everywhere, needs.MEMORY, needs.THREE_STEPS)
def memory_growth(analyses: Analyses) -> Finding | None:
    """Report allocated memory that keeps growing."""
    growth = _measure_growth(analyses)
    if growth is None:
        return None
    finding = tr(
        "Allocated memory grows over {steps:,} steps, by {size} a step.",
        steps=growth.steps,
        size=size(growth.bytes_per_step),
    )
    if growth.steps_left:
        finding = sentences(
            finding,
            tr_count(
                growth.steps_left,
                "The card is full within {count:,} more step.",
                "The card is full within {count:,} more steps.",
            ),
        )
    action = tr(
        "Look for tensors that are kept, such as losses or outputs in a list. Keep only .item(), or a host copy."
    )
    if analyses.usable("kernels") is not None and decodes(analyses):
        action = tr(
            "A cache of keys and values grows like this until its request ends. Beyond that, "
            "look for outputs that are kept."
        )
    if growth.source is not None:
        action = sentences(action, tr("p.leaks() lists the lines."))
    return Finding(None, finding, action, growth.source, at_stake_bytes=growth.size_bytes)


def _turn_on_expandable_segments(analyses: Analyses) -> str:
    return f"{analyses.backend.allocator_variable}=expandable_segments:True"


def _unused_at_the_peaks(used: pd.DataFrame) -> tuple[int, int]:
    """Return the most that was reserved, and by how much that exceeds the most that was allocated."""
    require(used["reserved_bytes"].notna().any())
    reserved = int(used["reserved_bytes"].max())
    return reserved, reserved - int(used["allocated_bytes"].max())


def _fragmented_segments(analyses: Analyses) -> Finding | None:
    """Report free pieces that made a request fail, or that are large and went unused even at the peak."""
    ledger, failure = ledger_of(analyses), failure_of(analyses)
    found = fragmentation(segment_blocks(analyses, ledger))
    if failure is not None and failure.cause == "fragmentation":
        at_stake_bytes = failure.cached_bytes or 0
        finding = tr(
            "When the request failed, {size} were free, but only in smaller pieces.", size=size(at_stake_bytes)
        )
    else:
        reserved, unused = _unused_at_the_peaks(ledger.levels)
        at_stake_bytes = min(unused, found.stranded_bytes)
        if at_stake_bytes < max(_LEAST_STRANDED_SHARE * reserved, _LEAST_STRANDED_BYTES):
            return None
        finding = tr(
            "{stranded} of the {reserved} reserved lie free in segments that are partly in use, "
            "which can be neither joined nor given back.",
            stranded=size(found.stranded_bytes),
            reserved=size(found.reserved_bytes),
        )
    action = tr("Set {setting} before the process starts.", setting=_turn_on_expandable_segments(analyses))
    if found.is_expandable:
        action = tr("The segments can grow already. Allocate what lives long first, or keep the shapes the same.")
    return Finding(None, finding, action, at_stake_bytes=at_stake_bytes)


@rule("--level L2", on_devices)
def reserved_memory(analyses: Analyses) -> Finding | None:
    """Report memory that the allocator reserves and cannot, or does not, hand out."""
    if analyses.usable("segment_blocks") is not None:
        return _fragmented_segments(analyses)
    reserved, unused = _unused_at_the_peaks(analyses.memory)
    if unused < max(_LEAST_UNUSED_SHARE * reserved, _LEAST_UNUSED_BYTES):
        return None
    finding = tr(
        "{reserved} are reserved, but at most {allocated} are allocated.",
        reserved=size(reserved),
        allocated=size(reserved - unused),
    )
    action = tr(_LOOK_EARLIER)
    if "expandable_segments:True" not in str(analyses.info.metadata.get("ENV_VARIABLES")):
        in_pytorch = tr(
            "If there was none and memory is short, set {setting}. --snapshot shows whether that helps.",
            setting=_turn_on_expandable_segments(analyses),
        )
        action = fitting(analyses, pytorch=sentences(action, in_pytorch), otherwise=action)
    return Finding(None, finding, action, at_stake_bytes=unused)
