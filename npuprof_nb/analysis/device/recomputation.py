"""Finds the forward work that checkpointing does again during the backward pass."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry

_ENGINE = "autograd::engine::evaluate_function: "
# A node of the graph whose own code runs the forward pass again, and then a backward pass with nodes of its own.
_CHECKPOINT_NODE = re.compile(r".*Checkpoint\w*Backward")
_BUILT_IN_NODE = re.compile(r".*Backward\d+")
# The operators within one of these work out gradients, whatever they are called.
_GRADIENT_OPERATOR = re.compile(r"\w+::\w*(backward|grad|bwd)\w*")
# No backward pass calls these.
_FORWARD_OPERATOR = re.compile(
    r"aten::(linear|conv\dd|conv_transpose\dd|scaled_dot_product_attention)|aten::_\w*attention\w*"
    r"|npu::npu_fusion_attention\w*"
)
# PyTorch's own formulas for gradients do not call these, but a user's may.
_USUALLY_FORWARD_OPERATOR = re.compile(
    r"aten::(matmul|einsum|addmm|baddbmm|convolution|layer_norm|rms_norm|softmax|dropout|gelu|relu|silu)"
)
# What saving a tensor calls
_SAVING_OPERATORS = ["aten::detach", "detach"]
# The types of forward kernels, those of their gradients, and how many of the first may run for each of the second.
# A norm may lack its gradient, as the first one of a model with frozen weights does.
_TWINS = [
    (r"FlashAttentionScore", r"FlashAttentionScoreGrad", 1.0),
    (r"Conv2D", r"Conv2DBackpropFilterD?", 1.0),
    (r"(Fast)?Gelu|S(wish|ilu)|(Swi|Ge)Glu|Relu", r"((Fast)?Gelu|S(wish|ilu)|(Swi|Ge)Glu|Relu|Threshold)Grad", 1.0),
    (r"(Add)?(Rms|Layer)Norm", r"(Add)?(Rms|Layer)Norm(Grad|XBackprop)", 1.5),
]


def recomputed_events(events: pd.DataFrame) -> np.ndarray | None:
    """Tell for each host event whether it repeats the forward pass, or return None if there is no backward pass.

    Within a node of the backward pass, that is all up to the last module or forward operator: a node first gets its
    saved tensors, which starts the recomputation, and then works out its gradients.
    """
    codes, distinct = pd.factorize(events["name"].fillna(""))
    names = distinct.tolist()

    def named(pattern: re.Pattern[str]) -> np.ndarray:
        return np.array([pattern.fullmatch(name) is not None for name in names], bool)[codes]

    is_node = np.array([name.startswith(_ENGINE) for name in names], bool)[codes] | events["forward"].notna().to_numpy()
    if not is_node.any():
        return None
    node = ancestry.nearest(events, pd.Series(is_node))[:-1]
    in_backward = node >= 0
    # A user's function shows under its own name, and its node under that name with Backward.
    backward_names = {name.removeprefix(_ENGINE) for name in names}
    is_users_function = np.array([f"{name}Backward" in backward_names for name in names], bool)[codes]
    is_forward = events["kind"].isin(["module"]).to_numpy(bool) | named(_FORWARD_OPERATOR) | is_users_function
    is_forward |= named(_USUALLY_FORWARD_OPERATOR) & named(_BUILT_IN_NODE)[node]
    in_gradient = ancestry.nearest(events, pd.Series(named(_GRADIENT_OPERATOR)))[:-1] > node
    in_forward = ancestry.nearest(events, pd.Series(is_forward & in_backward & ~in_gradient))[:-1] > node

    last_in_forward = np.full(len(events) + 1, -1)
    np.maximum.at(last_in_forward, node[in_forward], np.flatnonzero(in_forward))
    is_before_the_gradients = np.arange(len(events)) <= last_in_forward[node]
    return in_backward & (is_before_the_gradients | named(_CHECKPOINT_NODE)[node])


def abandoned_events(events: pd.DataFrame, is_recomputed: np.ndarray) -> np.ndarray:
    """Tell for each host event whether it is an operator at which a recomputation stopped, before it did its work.

    PyTorch stops as soon as it has the last saved tensor, and a matmul saves its factors first. Such a call is the last
    of the recomputation, and calls no other operator.
    """
    is_operator = events["kind"].isin(["operator"]) & ~events["name"].isin(_SAVING_OPERATORS)
    operators = np.flatnonzero(is_operator)
    callers = ancestry.nearest(events, is_operator)[ancestry.positions(events["parent"])[operators]]
    is_last = is_recomputed[operators] & ~np.append(is_recomputed[operators[1:]], False)
    is_abandoned = np.zeros(len(events), bool)
    is_abandoned[operators[is_last & ~np.isin(operators, callers)]] = True
    return is_abandoned


def repeats_forward(types: pd.Series) -> bool:
    """Tell whether some forward kernels of Ascend's run more often than their gradients, as with checkpointing.

    A frozen part of the model, or a second model, looks the same.
    """
    counts = types.value_counts()
    unversioned = counts.index.str.replace(r"V\d+D?", "", regex=True)
    for forward_type, gradient_type, most_for_each in _TWINS:
        forward = counts[unversioned.str.fullmatch(f"(?:{forward_type})")].sum()
        gradients = counts[unversioned.str.fullmatch(f"(?:{gradient_type})")].sum()
        if forward > most_for_each * gradients > 0:
            return True
    return False
