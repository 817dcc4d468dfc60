"""The remedy for a written-out RMSNorm. A module is known for one by what it computes, and not by any name."""

from __future__ import annotations

import copy
import inspect
import itertools
from dataclasses import dataclass
from typing import Any

import torch

from npuprof_nb.experiments.remedies.pasting import joined, replacing_method
from npuprof_nb.experiments.remedies.remedy import Refusal, Subject, modules_by_class
from npuprof_nb.model.language import tr

# Inputs of these sizes tell where epsilon is added, and show a clamp.
_MAGNITUDES = (1e-5, 1e-3, 1.0, 100.0)
_LEADING_AXES = ((3,), (2, 3), (2, 2, 3))
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class _Formula:
    """How a module computes ``x / sqrt(mean(x ** 2) + eps) * (offset + weight)``.

    Attributes
    ----------
    weight, eps
        The name of the weight, and epsilon as Python: an attribute of ``self``, or a number.
    keeps_dtype
        Whether the result has the dtype of `x`, even if the weight's is wider.
    """

    weight: str
    eps: str
    offset: int
    keeps_dtype: bool

    def forward(self, operator: str, argument: str) -> str:
        """Return the source of a method that computes the same with `operator`."""
        weight, dtype = f"self.{self.weight}", f"{argument}.dtype"
        call = f"{operator}({argument}, {f'1 + {weight}.float()' if self.offset else weight}, {self.eps})"
        if self.keeps_dtype:
            call += f".to({dtype})"
        elif self.offset:
            call += f".to(torch.promote_types({dtype}, {weight}.dtype))"
        return f"def forward(self, {argument}):\n    return {call}"


def fused_rms_norm(subject: Subject) -> str | None:
    """Give each module that writes out an RMSNorm the fused operator. A compiler has fused them already."""
    if subject.is_compiled:
        return None
    operator = subject.platform.rms_norm
    pieces = []
    for name, modules in modules_by_class(subject.model).items():
        if formula := _shared_formula(modules):
            (argument,) = inspect.signature(modules[0].forward).parameters
            pieces.append(
                replacing_method(f"fuse_{name}", name, "forward", formula.forward(operator.__name__, argument))
            )
    if pieces:
        return joined("import torch", operator, *pieces)
    if "rms_norm" in subject.rules:
        raise Refusal(tr("no module with one weight and one input computes just an RMSNorm of the last axis"))
    return None


def _shared_formula(modules: list[Any]) -> _Formula | None:
    """Return the formula that all of these modules follow, if there is one."""
    if not all(map(_could_be_one, modules)):
        return None
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            return next(
                (formula for formula in _guesses(modules[0]) if all(_follows(m, formula) for m in modules)), None
            )
    except Exception:  # Whatever does not take such inputs is something else.
        return None


def _could_be_one(module: Any) -> bool:
    """Return whether a module has the parts of an RMSNorm and no others, in code that is not PyTorch's."""
    if type(module).__module__.startswith("torch.") or "forward" in vars(module):
        return False
    weights = list(module.parameters())
    if list(module.children()) or list(module.buffers()) or len(weights) != 1:
        return False
    if type(weights[0]) is not torch.nn.Parameter or weights[0].dim() != 1 or not weights[0].is_floating_point():
        return False
    arguments = list(inspect.signature(module.forward).parameters.values())
    if len(arguments) != 1 or arguments[0].kind is not inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return False
    # One that calls a fused operator has nothing to gain.
    return not any(name.endswith("rms_norm") for name in inspect.unwrap(module.forward).__code__.co_names)


def _output(module: Any, weight: Any, x: Any, *, training: bool = False) -> Any:
    """Return what a copy of the module gives with another weight. Its hooks do not run."""
    twin = copy.copy(module)
    ((name, _),) = module.named_parameters()
    vars(twin).update(_parameters=module._parameters | {name: weight}, training=training)
    before = dict(vars(twin))
    output = type(module).forward(twin, x.clone())
    if any(key not in before or before[key] is not value for key, value in vars(twin).items()):
        raise ValueError("The module keeps something of each call, which the fused one would not.")
    return output


def _guesses(module: Any) -> list[_Formula]:
    """Return the formulas that the module may follow, first those that read epsilon from an attribute."""
    ((name, weight),) = module.named_parameters()
    ones = torch.ones(len(weight), dtype=torch.float32, device="cpu")
    row = ones[None]
    offset = int(bool(_output(module, 0 * ones, row).any()))
    keeps_dtype = _output(module, ones, row.bfloat16()).dtype == torch.bfloat16
    tiny = 1e-12  # Its square is lost beside any epsilon, so that the result is tiny / sqrt(eps).
    eps = float(f"{(tiny / float(_output(module, ones - offset, row * tiny)[0, 0])) ** 2:.5g}")
    attributes = [f"self.{key}" for key, value in vars(module).items() if type(value) is float]
    return [_Formula(name, source, offset, keeps_dtype) for source in [*attributes, repr(eps)]]


def _follows(module: Any, formula: _Formula) -> bool:
    """Return whether the module gives what the formula does, on random inputs, in training and outside it."""
    attribute = formula.eps.removeprefix("self.")
    eps = float(formula.eps) if attribute == formula.eps else getattr(module, attribute)
    size = len(getattr(module, formula.weight))
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Any:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    weight = random(size)
    for magnitude, axes, training in itertools.product(_MAGNITUDES, _LEADING_AXES, (False, True)):
        x = magnitude * random(*axes, size)
        expected = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * (formula.offset + weight)
        output = _output(module, weight, x, training=training)
        slack = _TOLERANCE * float(expected.abs().mean())
        if output.shape != x.shape or not torch.allclose(output, expected, rtol=_TOLERANCE, atol=slack):
            return False
    return True
