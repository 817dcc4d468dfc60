"""Which kernels are a mixture's experts, and which send the tokens to them and back.

It goes by blocks: the stretches between norms and attention. So it holds also where no layers are found.
"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.columns import Flags, distinct_rows
from npuprof_nb.model.cues import Cue, cues_of
from npuprof_nb.model.derived.communication import derive_collectives
from npuprof_nb.model.families import FUSED_COMMUNICATION
from npuprof_nb.model.vocabulary import collective_type

DISPATCH = "dispatch"
EXPERT = "expert"
COMBINE = "combine"
# The other computing of a block with experts, such as routing and the permuting of tokens.
AROUND = "around"
EXCHANGES = (DISPATCH, COMBINE)

_ALL_TO_ALL = ("alltoall", "alltoallv", "alltoallvc")
# NCCL's kernel for an all-to-all, which is also that for a pipeline's handover.
_SEND_AND_RECEIVE = "sendrecv"


def suggests_experts(kernels: pd.DataFrame) -> bool:
    """Tell at little cost, by type and category alone, whether these kernels may route tokens to experts."""
    _, first_rows = distinct_rows([kernels["type"], kernels["category"]])
    distinct = kernels[["type", "category"]].iloc[first_rows].astype(object).fillna("")
    chooses = exchanges = False
    for kernel_type, category in distinct.itertuples(index=False):
        cues = cues_of(kernel_type, kernel_type, category)
        if Cue.EXPERTS in cues:
            return True
        chooses |= category == "indexing" and "topk" in kernel_type.lower()
        exchanges |= Cue.COMMUNICATION in cues and collective_type(kernel_type) in (*_ALL_TO_ALL, _SEND_AND_RECEIVE)
    return chooses and exchanges


def fuses_exchanges(kernels: pd.DataFrame) -> bool:
    """Tell whether one kernel holds both experts and their exchange, as DispatchFFNCombine does."""
    types = kernels.loc[kernels["category"].isin([FUSED_COMMUNICATION]), "type"].dropna().unique()
    return any(Cue.EXPERTS in cues_of(name, name, FUSED_COMMUNICATION) for name in types)


def expert_kernels(analyses: Analyses, roles: pd.Series | None = None) -> pd.DataFrame:
    """Return the kernels of the blocks with experts, and all dispatches and combines, labelled by their rows.

    They are in order of time on each device. The columns are `block`, a number; `part`, one of the four names above;
    and `duration_us`, in which computing on several streams at once counts once. The layers' `roles` tell the experts
    where neither their names nor an exchange around them does.
    """
    rows = _in_blocks(analyses)
    if roles is None:
        is_matmul = _expert_matmuls(rows)
    else:
        is_matmul = _has(rows, Cue.MATMUL) & roles.reindex(rows.index).isin(["experts"]).to_numpy(bool)
        is_matmul &= ~_precedes_the_choice(rows)
    is_fused = _has(rows, Cue.EXPERTS) & rows["is_fused"].to_numpy()
    is_matmul = is_matmul & ~_in_block_with(rows, is_fused)
    is_kept = _in_block_with(rows, is_matmul) | rows["exchange"].isin(EXCHANGES).to_numpy()
    rows, is_matmul = rows[is_kept], is_matmul[is_kept]

    part = _sides(rows, is_matmul)
    part[rows["is_compute"].to_numpy()] = AROUND
    part[_between(rows, is_matmul, part)] = EXPERT
    rows = rows.assign(part=part).dropna(subset="part")
    computing = rows[rows["is_compute"]]
    busy_until = _busy_until(computing).reindex(rows.index, fill_value=0)
    own_ns = (rows["end"] - np.maximum(rows["start"], busy_until)).clip(lower=0)
    return rows[["block", "part"]].assign(duration_us=own_ns / 1000)


def _in_blocks(analyses: Analyses) -> pd.DataFrame:
    """Return `Structure.described`, with each kernel's `block`, the type of its `exchange`, and `is_fused`."""
    kernels = analyses.kernels
    rows = analyses.structure.described
    is_bound = _has(rows, Cue.NORM | Cue.ATTENTION) | (rows["timeline"].diff() != 0).to_numpy()
    types = derive_collectives(kernels)["type"].astype(object)
    is_fused = kernels["category"].isin([FUSED_COMMUNICATION])
    rows = rows.assign(block=is_bound.cumsum(), exchange=types.reindex(rows.index), is_fused=is_fused)
    may_be_of_tokens = rows["exchange"].isin([*EXCHANGES, *_ALL_TO_ALL, _SEND_AND_RECEIVE]) | _has(rows, Cue.EXPERTS)
    return rows.assign(exchange=rows["exchange"].where(may_be_of_tokens))


def _has(rows: pd.DataFrame, cue: Cue) -> Flags:
    return (rows["cues"].to_numpy() & cue.value) != 0


def _in_block_with(rows: pd.DataFrame, chosen: Flags) -> Flags:
    """Tell which kernels share a block with a chosen one."""
    blocks = rows["block"].to_numpy()
    return np.isin(blocks, blocks[chosen])


def _precedes_the_choice(rows: pd.DataFrame) -> Flags:
    """Tell which kernels come before their block's choice of experts, as the router's own matmul does."""
    chooses = _has(rows, Cue.CHOICE)
    choices_so_far = pd.Series(chooses).groupby(rows["block"].to_numpy()).cumsum().to_numpy()
    return (choices_so_far == 0) & _in_block_with(rows, chooses) & ~_in_block_with(rows, _has(rows, Cue.BACKWARD))


def _expert_matmuls(rows: pd.DataFrame) -> Flags:
    """Tell which matmuls are the experts': by their names, or else for lying between the two exchanges."""
    is_matmul = _has(rows, Cue.MATMUL)
    is_named = is_matmul & _has(rows, Cue.EXPERTS)
    if is_named.any():
        return is_named
    exchanges = rows["exchange"].groupby(rows["block"])
    before, after = exchanges.ffill(), exchanges.bfill()
    is_enclosed = is_matmul & (before.notna() & after.notna() & (before != COMBINE) & (after != DISPATCH)).to_numpy()
    if rows["exchange"].isin(EXCHANGES).any():
        return is_enclosed
    # Sequence parallelism has its all-to-alls next to attention, and a recommender has no attention.
    attention_blocks = rows["block"].to_numpy()[_has(rows, Cue.ATTENTION)]
    is_enclosed &= ~np.isin(rows["block"].to_numpy(), [attention_blocks - 1, attention_blocks])
    is_routed = _in_block_with(rows, _has(rows, Cue.EXPERTS | Cue.CHOICE))
    return is_enclosed & bool(len(attention_blocks) and (is_enclosed & is_routed).any())


def _sides(rows: pd.DataFrame, is_matmul: Flags) -> npt.NDArray[np.object_]:
    """Return `DISPATCH` or `COMBINE` for each exchange of tokens, and None for all else.

    One whose name does not tell is a dispatch if the experts after it are nearer than those before it.
    """
    is_marked = is_matmul | rows["exchange"].notna().to_numpy()
    marked = rows[is_marked]
    position = pd.Series(np.arange(len(marked)), index=marked.index)
    matmuls = position.where(is_matmul[is_marked]).groupby(marked["block"])
    to_next = (matmuls.bfill() - position).fillna(np.inf)
    from_last = (position - matmuls.ffill()).fillna(np.inf)
    side = pd.Series(np.where(to_next < from_last, DISPATCH, COMBINE), index=marked.index, dtype=object)
    side = side.mask(marked["exchange"].isin(EXCHANGES), marked["exchange"]).where(marked["exchange"].notna())
    has_both = side.groupby(marked["block"]).transform("nunique") == len(EXCHANGES)
    sides = np.full(len(rows), None, object)
    sides[is_marked] = side.where(has_both | (marked["exchange"] != _SEND_AND_RECEIVE)).to_numpy()
    return sides


def _between(rows: pd.DataFrame, is_matmul: Flags, part: npt.NDArray[np.object_]) -> Flags:
    """Tell which kernels are the experts' matmuls, or compute between two on their stream with no exchange between."""
    stretch = np.cumsum((part == DISPATCH) | (part == COMBINE))
    matmuls = pd.Series(is_matmul).groupby([rows["block"].to_numpy(), stretch, rows["stream"].to_numpy()])
    so_far = matmuls.cumsum().to_numpy()
    is_between = (so_far > 0) & (so_far < matmuls.transform("sum").to_numpy())
    return is_matmul | (is_between & rows["is_compute"].to_numpy())


def _busy_until(rows: pd.DataFrame) -> pd.Series:
    """Return for each kernel when the earlier ones of its block and part had all ended."""
    keys = [rows["block"], rows["part"]]
    return rows["end"].groupby(keys).cummax().groupby(keys).shift(fill_value=0)
