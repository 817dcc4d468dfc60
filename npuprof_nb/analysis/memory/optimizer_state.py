"""How large the optimizer's state is, whether the ranks share it out, and how many could."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.books import residents_of
from npuprof_nb.analysis.memory.ledger import Ledger

# The frames, modules and ranges of FSDP, of ZeRO in PyTorch and DeepSpeed, and of Megatron's distributed optimizer
_SHARDING = (
    r"FullyShardedDataParallel|FSDP|distributed/(?:_composable/)?fsdp/"
    r"|ZeroRedundancyOptimizer|zero_redundancy_optimizer\.py|DeepSpeedZero|deepspeed/runtime/(?:zero/|bf16_optimizer)"
    r"|distrib_optimizer\.py"
)


def state_bytes(ledger: Ledger, moment: int) -> int:
    """Return the size of the optimizer's state at a moment, as far as it was recognised."""
    is_state = ledger.blocks["role"].isin(["optimizer"]).to_numpy(bool)
    return int(ledger.blocks.loc[is_state & ledger.is_alive(moment), "size_bytes"].sum())


def may_hide_state(analyses: Analyses, ledger: Ledger) -> bool:
    """Return whether an optimizer ran whose state is from before the capture, where nobody took a census."""
    has_run = ledger.blocks["phase"].isin(["optimizer"]).any()
    return bool(has_run and not ledger.counts_events and residents_of(analyses, ledger.device).empty)


def is_sharded(analyses: Analyses, ledger: Ledger) -> bool:
    """Return whether the census, the code that ran or a reduce-scatter shows that the ranks share out the state."""
    residents = residents_of(analyses, ledger.device)
    if residents.loc[residents["role"].isin(["optimizer"]), "is_sharded"].any():
        return True
    collectives = analyses.usable("collectives")
    if collectives is not None and collectives["type"].isin(["reducescatter"]).any():
        return True
    texts = [ledger.blocks["call_stack"]] if ledger.counts_events else []
    if (events := analyses.usable("events")) is not None:
        texts += [events["name"], events["call_stack"]]
    return any(pd.Series(each.dropna().unique()).str.contains(_SHARDING).any() for each in texts)


def replicas(analyses: Analyses) -> int | None:
    """Return how many ranks hold the same state: the layout's data-parallel size, or else the world size."""
    layout = analyses.stated.metadata.get("distributed_args")
    if isinstance(layout, dict) and isinstance(layout.get("data_parallel_size"), int):
        return int(layout["data_parallel_size"])
    return analyses.stated.world_size
