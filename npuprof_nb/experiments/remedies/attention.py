"""The remedy for written-out attention: another implementation in Transformers, and elsewhere a rewritten method."""

from __future__ import annotations

import inspect
import re
import sys
from typing import Any

from npuprof_nb.experiments.remedies.attention_source import rewritten
from npuprof_nb.experiments.remedies.pasted import attend_as_written, register_attention
from npuprof_nb.experiments.remedies.pasting import joined, replacing_method
from npuprof_nb.experiments.remedies.remedy import Refusal, Subject, modules_by_class
from npuprof_nb.model.language import tr

_TORCH_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
# Classes of these packages are switched by their own means, or not at all.
_LIBRARIES = ("torch", "transformers")


def fused_attention(subject: Subject) -> str | None:
    """Give the modules that write out attention the fused operator."""
    operator = subject.platform.attention
    pieces = _switches(subject) + _rewrites(subject)
    if pieces and operator:
        return joined("import torch", operator, *pieces)
    if pieces:
        return joined(*pieces)
    modules = subject.model.modules()
    has_attention = any(re.search("att(ention|n)", type(module).__name__, re.IGNORECASE) for module in modules)
    if "flash_attention" in subject.rules or (has_attention and subject.has_softmax):
        raise Refusal(
            tr(
                "the model neither takes another attn_implementation, nor has a method whose source can be read as "
                "softmax(q @ k * scale + mask) @ v with the weights used for nothing else, in a class with a name of "
                "its own"
            )
        )
    return None


def _switches(subject: Subject) -> list[str]:
    """Return the lines that switch the models of Transformers from eager attention."""
    paths = _eager_models(subject.model)
    if not paths:
        return []
    pieces, name = [], "sdpa"
    if operator := subject.platform.attention:
        name = operator.__name__
        pieces = [joined("import typing", register_attention, f'register_attention("{name}", {name})')]
    targets = [f'model.get_submodule("{path}")' if path else "model" for path in paths]
    return [*pieces, "\n".join(f'{target}.set_attn_implementation("{name}")' for target in targets)]


def _eager_models(model: Any) -> list[str]:
    """Return the paths of the outermost models of Transformers that run eager attention, and can run another."""
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    paths: list[str] = []
    for path, module in model.named_modules():
        is_within_one = any(not outer or path.startswith(f"{outer}.") for outer in paths)
        if is_within_one or not isinstance(module, pretrained):
            continue
        can_switch = module._supports_sdpa and getattr(module, "_can_set_attn_implementation", bool)()
        if can_switch and module.config._attn_implementation == "eager" and not module.config.output_attentions:
            paths.append(path)
    return paths


def _rewrites(subject: Subject) -> list[str]:
    """Return the lines that replace each method in which attention is written by hand."""
    if not subject.has_softmax:
        return []
    operator = subject.platform.attention.__name__ if subject.platform.attention else _TORCH_ATTENTION
    pieces = []
    for class_name, modules in modules_by_class(subject.model).items():
        if len({type(module) for module in modules}) > 1:
            continue
        for name, method in _own_methods(modules).items():
            if definition := rewritten(method, modules, operator):
                installer = f"fuse_{class_name}_{name.lstrip('_')}"
                pieces.append(replacing_method(installer, class_name, name, definition))
    if not pieces:
        return []
    return [joined("import torch\nimport typing", attend_as_written), *pieces]


def _own_methods(modules: list[Any]) -> dict[str, Any]:
    """Return the plain methods of the modules' class that are not a library's, and that no module overrides."""
    methods: dict[str, Any] = {}
    for base in reversed(type(modules[0]).__mro__):
        methods.update(vars(base))
    return {
        name: method
        for name, method in methods.items()
        if inspect.isfunction(method)
        and not name.startswith("__")
        and str(method.__module__).partition(".")[0] not in _LIBRARIES
        and not any(name in vars(module) for module in modules)
    }
