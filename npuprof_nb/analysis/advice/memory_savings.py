"""What would lower the peak of memory: checkpointing a module, and sharding the optimizer's state."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from npuprof_nb.analysis.advice.frameworks import fitting, may_be_mindspeed
from npuprof_nb.analysis.advice.phrases import span
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.analysis.memory import optimizer_state
from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.failure import Failure, failure_of, usable_bytes
from npuprof_nb.analysis.memory.ledger import Ledger
from npuprof_nb.analysis.memory.savings import Checkpointing, builds_a_graph, checkpointings, has_trained
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.units import duration, size

RULES, rule = family()

# A saving must reach both this share of the peak and this size.
_LEAST_SHARE = 0.2
_LEAST_BYTES = 16 * 2**20
# Below this share of the card, memory is not short.
_ROOMY_SHARE = 0.5
# Of the modules that free this share of what the best one does, the cheapest is advised.
_AS_MUCH = 0.95
# Another one is mentioned if it frees the first of these shares, for the second share of the time.
_NEARLY_AS_MUCH = 0.7
_FAR_CHEAPER = 0.5
# The number of cards in the example for code that has no replicas
_EXAMPLE_CARDS = 8


@dataclass(frozen=True)
class _Pressure:
    """The moment that a saving is for: that of the `failure` which ended the code, or else the peak."""

    moment: int
    allocated_bytes: int
    failure: Failure | None

    @property
    def least_bytes(self) -> float:
        """The smallest saving that is worth a finding."""
        return max(_LEAST_SHARE * self.allocated_bytes, _LEAST_BYTES)


def _measure_pressure(analyses: Analyses, ledger: Ledger) -> _Pressure | None:
    """Return None where the card has room, unless the user took a snapshot, and so asks about memory."""
    failure = failure_of(analyses)
    if failure is not None and not failure.went_on:
        return _Pressure(failure.moment, failure.allocated_bytes, failure)
    has_room = ledger.peak_bytes < _ROOMY_SHARE * (usable_bytes(analyses, ledger) or 0)
    if has_room and failure is None and not ledger.counts_events:
        return None
    return _Pressure(ledger.peak_moment, ledger.peak_bytes, None)


def _would_free(pressure: _Pressure, freed_bytes: int) -> str:
    """Word a saving as the end of a sentence."""
    allocated = size(pressure.allocated_bytes)
    if pressure.failure is not None:
        return tr(
            "would have freed {freed} of the {allocated} held when memory ran out",
            freed=size(freed_bytes),
            allocated=allocated,
        )
    return tr("would free {freed} of the peak of {allocated}", freed=size(freed_bytes), allocated=allocated)


@dataclass(frozen=True)
class _Choice:
    """The module to checkpoint, and a far `cheaper` one that frees nearly as much."""

    pressure: _Pressure
    best: Checkpointing
    cheaper: Checkpointing | None
    step_us: float | None


def _may_train(analyses: Analyses, ledger: Ledger, failure: Failure | None) -> bool:
    """Return whether activations are held for a backward pass. If a leak filled the card, they are beside the point."""
    if failure is None:
        return has_trained(ledger)
    return failure.cause != "leak" and (has_trained(ledger) or builds_a_graph(analyses, ledger, failure.moment))


def _measure_choice(analyses: Analyses, ledger: Ledger) -> _Choice | None:
    pressure = _measure_pressure(analyses, ledger)
    if pressure is None or not _may_train(analyses, ledger, pressure.failure):
        return None
    cut_at = None if pressure.failure is None else pressure.moment
    found = checkpointings(analyses, ledger, cut_at, pressure.least_bytes)
    if not found:
        return None
    most_bytes = max(each.freed_bytes for each in found)
    as_good = [each for each in found if each.freed_bytes >= _AS_MUCH * most_bytes]
    best = min(as_good, key=lambda each: (each.forward_us or 0, -each.path.count("/"), -each.freed_bytes))
    step_us = None
    with suppress(NpuprofError):
        step_us = analyses.split.step_us
    return _Choice(pressure, best, _far_cheaper(found, best), step_us)


def _far_cheaper(found: list[Checkpointing], best: Checkpointing) -> Checkpointing | None:
    most_us, least_bytes = _FAR_CHEAPER * (best.forward_us or 0), _NEARLY_AS_MUCH * best.freed_bytes
    cheaper = [each for each in found if each.forward_us and each.forward_us <= most_us]
    nearly_as_good = [each for each in cheaper if each.freed_bytes >= least_bytes]
    return max(nearly_as_good, key=lambda each: each.freed_bytes, default=None)


def _calls(ledger: Ledger, checkpointing: Checkpointing) -> str:
    if checkpointing.calls == 1:
        return checkpointing.path
    if ledger.counts_events:
        return tr("{module}, in about {calls:,} calls,", module=checkpointing.path, calls=checkpointing.calls)
    return tr("the {calls:,} calls of {module}", calls=checkpointing.calls, module=checkpointing.path)


def _checkpointing_finding(analyses: Analyses, ledger: Ledger, choice: _Choice) -> str:
    best, cheaper = choice.best, choice.cheaper
    text = tr(
        "Checkpointing {calls} {would_free}.",
        calls=_calls(ledger, best),
        would_free=_would_free(choice.pressure, best.freed_bytes),
    )
    if best.forward_us is None or choice.pressure.failure is not None:  # A pass that was cut short tells no time.
        return sentences(text, tr("That costs one more forward pass of those modules."))
    time = duration(best.forward_us)
    if choice.step_us:
        cost = tr(
            "That repeats the forward work, for up to {time} {span}, or {share:.0%} of the step.",
            time=time,
            span=span(analyses),
            share=best.forward_us / choice.step_us,
        )
    else:
        cost = tr("That repeats the forward work, for up to {time} {span}.", time=time, span=span(analyses))
    if cheaper is None or cheaper.forward_us is None:
        return sentences(text, cost)
    other = tr(
        "{module} would free {freed} for {time}.",
        module=cheaper.path,
        freed=size(cheaper.freed_bytes),
        time=duration(cheaper.forward_us),
    )
    return sentences(text, cost, other)


def _checkpointing_action(analyses: Analyses, ledger: Ledger) -> str:
    in_pytorch = tr(
        "If memory is short, call each as torch.utils.checkpoint.checkpoint(module, x, use_reentrant=False)."
    )
    if may_be_mindspeed(analyses):
        in_pytorch = sentences(in_pytorch, tr("Under MindSpeed, see --recompute-granularity."))
    if not has_trained(ledger):
        in_pytorch = sentences(in_pytorch, tr("If this code does not train, run it under torch.no_grad() instead."))
    return fitting(analyses, pytorch=in_pytorch, otherwise=tr("If memory is short, turn on recomputation for each."))


@rule("--level L2", everywhere, needs.MEMORY, needs.ALLOCATIONS, needs.MODULES)
def activation_memory(analyses: Analyses) -> Finding | None:
    """Report the module whose checkpointing would lower the peak most."""
    ledger = ledger_of(analyses)
    require((ledger.blocks["phase"].isin(["forward"]) & ~ledger.blocks["module"].isin([OUTSIDE])).any())
    choice = _measure_choice(analyses, ledger)
    if choice is None:
        return None
    finding, action = _checkpointing_finding(analyses, ledger, choice), _checkpointing_action(analyses, ledger)
    return Finding(None, finding, action, choice.best.path, at_stake_bytes=choice.best.freed_bytes)


@dataclass(frozen=True)
class _Sharding:
    """What sharding the state over some cards frees on each. With `is_example`, no such job is known."""

    pressure: _Pressure
    state_bytes: int
    cards: int
    is_example: bool

    @property
    def freed_bytes(self) -> int:
        """All of the state but one card's part."""
        return self.state_bytes - self.state_bytes // self.cards


def _measure_sharding(analyses: Analyses, ledger: Ledger) -> _Sharding | None:
    pressure = _measure_pressure(analyses, ledger)
    if pressure is None:
        return None
    state_bytes = optimizer_state.state_bytes(ledger, pressure.moment)
    require(state_bytes or not optimizer_state.may_hide_state(analyses, ledger))
    replicas = optimizer_state.replicas(analyses) or 1
    is_example = replicas <= 1
    sharding = _Sharding(pressure, state_bytes, _EXAMPLE_CARDS if is_example else replicas, is_example)
    if sharding.freed_bytes < pressure.least_bytes or optimizer_state.is_sharded(analyses, ledger):
        return None
    return sharding


def _sharding_finding(sharding: _Sharding) -> str:
    state, would_free = size(sharding.state_bytes), _would_free(sharding.pressure, sharding.freed_bytes)
    if sharding.is_example:
        return tr(
            "The optimizer's state takes {state}. Sharded over n data-parallel cards, each would keep 1/n of it: "
            "{cards} cards, for example, {would_free}.",
            state=state,
            cards=sharding.cards,
            would_free=would_free,
        )
    return tr(
        "The optimizer's state takes {state} on each of {ranks:,} data-parallel ranks. Sharding it {would_free}.",
        state=state,
        ranks=sharding.cards,
        would_free=would_free,
    )


def _sharding_action(analyses: Analyses, sharding: _Sharding) -> str:
    condition = (
        tr("If memory is short and you train on several cards") if sharding.is_example else tr("If memory is short")
    )
    in_pytorch = tr(
        "{condition}, use ZeroRedundancyOptimizer with DDP, or FSDP, which also shards the weights and gradients.",
        condition=condition,
    )
    if may_be_mindspeed(analyses):
        in_pytorch = tr("{condition}, pass MindSpeed --use-distributed-optimizer.", condition=condition)
    return fitting(
        analyses, pytorch=in_pytorch, otherwise=tr("{condition}, shard the optimizer's state.", condition=condition)
    )


@rule("--level L2", everywhere, needs.MEMORY, needs.ALLOCATIONS, needs.HOST, needs.RESIDENTS, needs.STACKS)
def optimizer_memory(analyses: Analyses) -> Finding | None:
    """Report an optimizer's state that is large, and that each card holds whole."""
    ledger = ledger_of(analyses)
    require("role" in ledger.known)
    sharding = _measure_sharding(analyses, ledger)
    if sharding is None:
        return None
    action = _sharding_action(analyses, sharding)
    return Finding(None, _sharding_finding(sharding), action, at_stake_bytes=sharding.freed_bytes)
