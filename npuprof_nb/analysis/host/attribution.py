"""Who caused each host event: its operator, its module and its line of user code.

Kernels take these from the event that launched them, never from their time on the device.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, coded

OUTSIDE = "(outside modules)"
_FRAME = re.compile(r"(?P<file>.+)\(\d+\): .*")
_MACHINERY = re.compile(
    r"(^|/)(torch|torch_npu|npuprof_nb|IPython|ipykernel|traitlets|tornado|tqdm|accelerate|deepspeed)/"
    r"|^<(?!ipython)|ipykernel_launcher|/lib/python[\d.]+/(?!site-packages|dist-packages)"
)


def user_frame(innermost_first: Iterable[str]) -> str | None:
    """The first frame that is not of Python, torch or the notebook. Kineto gives paths relative to sys.path."""
    for frame in innermost_first:
        if found := _FRAME.fullmatch(frame):
            top = found["file"].partition("/")[0].removesuffix(".py")
            if not _MACHINERY.search(found["file"]) and top not in sys.stdlib_module_names:
                return re.sub(r"^.*/(site|dist)-packages/", "", frame)
    return None


def _sources(events: pd.DataFrame) -> pd.Categorical:
    """Recorded stacks name the very line. Python's call events name only the line on which a function begins."""
    stacks = events["call_stack"]
    if stacks.notna().any():
        holder = ancestry.nearest(events, stacks.notna())[:-1]
        distinct = [user_frame(stack.split("\n")) for stack in stacks.cat.categories]
        return coded(distinct, np.append(stacks.cat.codes.to_numpy(), -1)[holder])
    codes, names = pd.factorize(events["name"].where(events["kind"] == "python"))
    frames = [user_frame([name]) for name in names]
    is_users = np.append(np.array([frame is not None for frame in frames], bool), False)[codes]
    return coded(frames, np.append(codes, -1)[ancestry.nearest(events, pd.Series(is_users))[:-1]])


def _starts_with(names: pd.Series, prefix: str) -> pd.Series:
    return names.str.startswith(prefix).fillna(False).astype(bool)


def in_backward(events: pd.DataFrame) -> np.ndarray:
    marks = events["forward"].notna() | _starts_with(events["name"], "autograd::engine::")
    return ancestry.nearest(events, marks)[:-1] >= 0


def module_tree(events: pd.DataFrame) -> pd.DataFrame:
    """The events' parents, but with a module that checkpointing recomputes placed where it last ran forward."""
    is_module, parent = events["kind"] == "module", ancestry.positions(events["parent"])
    modules = np.flatnonzero(is_module)
    if (backward := in_backward(events)[modules]).any():
        is_root = ancestry.nearest(events, is_module)[parent[modules]] < 0
        original = pd.Series(parent[modules]).mask(backward).groupby(events["name"].array.take(modules)).ffill()
        parent = parent.copy()
        parent[modules] = np.where(backward & is_root & original.notna(), original, parent[modules])
    return pd.DataFrame({"parent": parent})


def describe_events(events: pd.DataFrame) -> pd.DataFrame:
    """For each event: operator, call (that operator's id), module_event, module, phase, source and in_optimizer.

    Work in the backward pass takes the module and the line of the forward operator that it differentiates.
    """
    names, is_operator = events["name"], (events["kind"] == "operator").astype(bool)
    # On Ascend the innermost operator is CANN's, such as aclnnMm. Users know the one around it.
    by_torch = ancestry.nearest(
        events, is_operator & names.str.contains("::", regex=False) & ~_starts_with(names, "autograd::")
    )
    call = np.where(by_torch >= 0, by_torch, ancestry.nearest(events, is_operator | (events["kind"] == "range")))[:-1]

    module = ancestry.nearest(events, events["kind"] == "module")
    linked = ancestry.nearest(events, events["forward"].notna())[:-1]
    # A module that began later than the backward operator around it is being recomputed, and keeps its own work.
    through_forward = linked > module[:-1]
    anchor = np.where(through_forward, ancestry.positions(events["forward"])[linked], np.arange(len(events)))
    backward = in_backward(events)

    codes, chains = ancestry.chains(module_tree(events), events["kind"] == "module", events["module"])
    phases = np.select([backward, module[anchor] >= 0], [1, 0], 2)
    return pd.DataFrame(
        {
            "operator": names.array.take(call, allow_fill=True),
            "call": pd.Series(call, dtype=INTEGER).where(call >= 0),
            "module_event": pd.Series(module[anchor], dtype=INTEGER).where(module[anchor] >= 0),
            "module": coded(["/".join(chain) or None for chain in chains], codes[anchor]),
            "phase": pd.Categorical.from_codes(phases, ["forward", "backward", "other"]),
            "source": _sources(events)[anchor],
            "in_optimizer": pd.array(
                ancestry.nearest(events, _starts_with(names, "Optimizer.step#"))[:-1] >= 0, dtype="boolean"
            ),
        }
    )


def of_kernels(described: pd.DataFrame, launches: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """The description of each kernel's launch, and its `event`, with NA where the launch is unknown."""
    event = launches.drop_duplicates("kernel").set_index("kernel")["event"].reindex(kernels.index)
    return described.reindex(ancestry.positions(event)).set_axis(kernels.index).assign(event=event)
