"""`experiment`: time variants of a step, and check that they compute the same. torch is imported only once it runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from npuprof_nb.api.experiment import Experiment
from npuprof_nb.capture.backends import import_torch
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, number_within, shown
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import LEVELS, LONGEST_NAME
from npuprof_nb.views.wording import printable

if TYPE_CHECKING:
    from npuprof_nb.experiments.variants import Variant

DEFAULT_SECONDS = 10
_MOST_VARIANTS = 50
_MOST_SECONDS = 86_400
_EXAMPLE = '{"base": step, "fused": fused_step}'


def experiment(
    variants: Mapping[str, Callable[[], object]],
    *,
    state: object = (),
    seconds: float = DEFAULT_SECONDS,
    profile: str | None = None,
) -> Experiment:
    """Time variants of a step against each other, and check that they compute the same.

    Each is run once from the same state and seeds, and its result, gradients and weights are compared with the
    baseline's. Then all are warmed up, and timed in turns without a profiler. A variant that raises is a row.

    Parameters
    ----------
    variants : dict
        Up to 50 names, each with a function that takes no arguments, does one step on the same batch, and returns its
        result. The first is the baseline.
    state : list, optional
        The models, optimizers, schedulers and tensors that a step changes. They are restored before each check, and
        end bit for bit as they began, as does the random state, also after an interrupt.
    seconds : float, default 10
        How long to time all variants together, at most. Checks and warm-up come on top, and slow steps get three
        rounds whatever they take.
    profile : {"L0", "L1", "L2"}, optional
        Capture each variant afterwards at this level, for `Experiment.diff`.

    Returns
    -------
    Experiment
        Each variant's speed-up with its 99% interval, whether its results are the same, and its peak memory.

    Raises
    ------
    OptionError
        If an argument cannot be used.
    CaptureError
        If the baseline raises, a profiler is running, or this process is one of several ranks.

    Examples
    --------
    >>> import torch
    >>> import npuprof_nb
    >>> x = torch.ones(64, 64)
    >>> e = npuprof_nb.experiment({"base": lambda: x * 2, "sum": lambda: x + x, "square": lambda: x * x}, seconds=0.05)
    >>> e.table["outputs"].tolist()
    ['same', 'same', 'differ']
    """
    if not isinstance(variants, Mapping) or not variants:
        raise OptionError(f"variants must be a dict of names and functions, such as {_EXAMPLE}, not {shown(variants)}.")
    for name, step in variants.items():
        if not isinstance(name, str) or not name.strip():
            raise OptionError(f"A variant's name must be a text, as in {_EXAMPLE}, not {shown(name)}.")
        require_step(f"The variant {shown(name)}", step)
    import_torch()
    from npuprof_nb.experiments.variants import Variant

    return run_experiment([Variant(name, step) for name, step in variants.items()], state, seconds, profile)


def require_step(what: str, step: Any) -> None:
    """Raise OptionError unless calling `step` without arguments does its work."""
    if not callable(step):
        raise OptionError(f"{what} must be a function, not {shown(step)}. Pass step, not step().")
    lazy_kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_of_the_kind(step) for is_of_the_kind in lazy_kinds):
        raise OptionError(f"{what} awaits or yields, so calling it does no work. Wrap it in a function that does.")
    try:
        inspect.signature(step, follow_wrapped=False).bind()
    except TypeError:
        raise OptionError(f"{what} must take no arguments. Give them so: lambda: step(batch).") from None
    except ValueError:  # Some built-in functions have no signature.
        return


def checked_seconds(seconds: object) -> float:
    """Return the time for an experiment, or raise OptionError."""
    return number_within("seconds", seconds, 0.001, _MOST_SECONDS)


def run_experiment(
    variants: Sequence[Variant], state: object, seconds: object, profile: object, remarks: Sequence[Note] = ()
) -> Experiment:
    """Check the user's other arguments, measure the variants, and capture each if `profile` names a level."""
    from npuprof_nb.experiments.running import captured, failure_in_words, measure
    from npuprof_nb.experiments.state import state_entries

    if len(variants) > _MOST_VARIANTS:
        raise OptionError(f"An experiment takes at most {_MOST_VARIANTS} variants, not {len(variants):,}. Split them.")
    level = None if profile is None else choose("profile", profile, LEVELS)
    entries = state_entries(state)
    measurements = measure(variants, state=entries, seconds=checked_seconds(seconds))
    profiles = {}
    notes = [*measurements.notes, *remarks]
    for variant, trial in zip(variants, measurements.trials, strict=True):
        if level is None or trial.failure:
            continue
        try:
            profiles[variant.name] = captured(variant, entries, level, **_capture_options(variant, level))
        except Exception as error:  # The timings stand without it.
            notes.append(
                Note(
                    "variant_not_captured",
                    tr("{name} was not captured. {failure}", name=variant.name, failure=failure_in_words(error)),
                )
            )
    return Experiment(replace(measurements, notes=notes), profiles=profiles)


def _capture_options(variant: Variant, level: str) -> dict[str, Any]:
    """Return the options by which a diff names the variant, and the modules if the level records the host."""
    return {"name": printable(variant.name.strip())[:LONGEST_NAME], "modules": LEVELS[level].host}
