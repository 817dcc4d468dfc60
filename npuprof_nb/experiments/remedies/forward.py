"""Remedies that wrap the model's whole forward pass."""

from __future__ import annotations

from typing import Any

import torch

from npuprof_nb.experiments.remedies.pasted import autocast_forward
from npuprof_nb.experiments.remedies.pasting import joined
from npuprof_nb.experiments.remedies.remedy import Refusal, Subject
from npuprof_nb.model.language import tr

# The rules on runs of element-wise kernels, which a fusing compiler makes one.
_ELEMENT_WISE = ("rms_norm", "rotary_embedding", "swiglu", "scaled_masked_softmax", "cast")


def autocast(subject: Subject) -> str | None:
    """Run a model that computes in float32 under bfloat16 autocast."""
    weights = [weight for weight in subject.model.parameters() if weight.dim() > 1]
    if subject.has_16_bit_matmuls or not any(weight.dtype == torch.float32 for weight in weights):
        return None
    if not subject.platform.has_bfloat16():
        raise Refusal(
            tr("this {device} has no bfloat16 kernels, and float16 needs a scaled loss", device=subject.backend.title)
        )
    if hasattr(subject.model, "_orig_mod"):  # The wrapper that torch.compile returns
        target, module = "model._orig_mod", subject.model._orig_mod
    else:
        target, module = "model", subject.model
    _require_own_forward(module)
    call = f'autocast_forward({target}, "{weights[0].device.type}")'
    return joined("import functools\nimport torch\nimport types", autocast_forward, call)


def fused_by_compiling(subject: Subject) -> tuple[str, ...]:
    """Return the rules on kernels that this platform's compiler fuses."""
    return _ELEMENT_WISE if subject.platform.compiling_fuses else ()


def compilation(subject: Subject) -> str | None:
    """Compile the forward pass, and with it the backward pass. On a device, a finding must call for that."""
    is_called_for = subject.rules & {"idle_device", *fused_by_compiling(subject)} or not subject.backend.has_device
    if subject.is_compiled or not is_called_for:
        return None
    _require_own_forward(subject.model)
    backend = subject.platform.compile_backend
    options = f', backend="{backend}"' if backend else ""
    # Module.compile would compile nothing of a Sequential, and torch.compile(model) does not act in place.
    line = f"model.forward = types.MethodType(torch.compile(model.forward.__func__{options}), model)"
    return joined("import torch\nimport types", line)


def _require_own_forward(module: Any) -> None:
    """Refuse unless `forward` is a method of the module. As one, it follows the module into a deep copy."""
    forward = module.forward
    if getattr(forward, "__self__", None) is not module:
        raise Refusal(tr("the model's forward is scripted, or another library has replaced it"))
    if forward.__func__ is torch.nn.Module.forward:
        raise Refusal(tr("the model has no forward of its own, so pass the module that the step calls"))
