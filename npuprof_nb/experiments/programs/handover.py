"""What the launching process asks of a program's processes, and what each hands back through a file."""

from __future__ import annotations

from pathlib import Path

import msgspec

from npuprof_nb.model.language import tr

_SUFFIX = ".timing"


class StepKind(msgspec.Struct, frozen=True):
    """What a step is: an optimizer's step where `model` is None, and else a call of the model of that name."""

    model: str | None = None
    weights: int = 0

    def __str__(self) -> str:
        if self.model is None:
            return tr("an optimizer's step")
        return tr("a call of {model}", model=self.model)


OPTIMIZER_STEP = StepKind()


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """Which steps a launch is to time.

    Attributes
    ----------
    steps
        How many, after the `warmup`. None asks for a rehearsal, which finds a number that is enough.
    step
        The capture option of that name.
    expected
        What a step of the baseline has turned out to be.
    """

    warmup: int
    steps: int | None
    step: str = "auto"
    expected: StepKind | None = None


class WeightSample(msgspec.Struct, frozen=True):
    """Some values of each tensor that the optimizer updates, after the first and the last step of the warm-up.

    `stay_finite` is False if they hold NaN or infinity after the timed steps.
    """

    sizes: list[int]
    before: list[float]
    after: list[float]
    stay_finite: bool = True


class Timing(msgspec.Struct, kw_only=True):
    """One process's account of its steps. It is renewed every second or so while they go on.

    Attributes
    ----------
    local_ranks
        The number of ranks that its launcher has started on this machine.
    steps, step_us
        The number of steps that were timed, and their mean. Both are 0 until all have been.
    is_final
        Whether those are known to be the program's own steps, so that the process now waits to be killed.
    card
        The kind of card whose allocator gave `peak_bytes`. Without one, that is the peak resident size.
    graphs_compiled
        By torch.compile, during the timed steps.
    has_exited, has_raised
        Whether it has ended by itself, and whether by an exception.
    problem
        What went wrong in the kit's own part.
    """

    pid: int
    rank: int = 0
    local_ranks: int = 1
    kind: StepKind = OPTIMIZER_STEP
    steps_run: int = 0
    steps: int = 0
    step_us: float = 0.0
    is_final: bool = False
    card: str | None = None
    peak_bytes: int | None = None
    graphs_compiled: int = 0
    weights: WeightSample | None = None
    notes: dict[str, str] = {}
    has_exited: bool = False
    has_raised: bool = False
    problem: str = ""


def write_timing(folder: Path, timing: Timing) -> None:
    """Store a timing in place of the process's earlier one, so that it appears whole or not at all."""
    draft = folder / f"{timing.pid}.draft"
    draft.write_bytes(msgspec.msgpack.encode(timing))  # Unlike JSON, that holds a weight that is NaN.
    draft.replace(draft.with_suffix(_SUFFIX))


def read_timings(folder: Path) -> list[Timing]:
    """Return the newest timing of each process, in the order of their ranks."""
    timings = [msgspec.msgpack.decode(file.read_bytes(), type=Timing) for file in folder.glob(f"*{_SUFFIX}")]
    return sorted(timings, key=lambda timing: (timing.rank, timing.pid))
