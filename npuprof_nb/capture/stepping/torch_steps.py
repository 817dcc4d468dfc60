"""Ending the steps of a PyTorch program: at ``prof.step()``, after an optimizer's step, or after the model's call."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack
from functools import partial

import torch

from npuprof_nb.capture.stepping.boundary import Boundary
from npuprof_nb.capture.stepping.follower import StepFollower, Stepped
from npuprof_nb.capture.stepping.forward_steps import Callee, ForwardSteps
from npuprof_nb.capture.stepping.optimizer_steps import OptimizerSteps
from npuprof_nb.capture.torch_patches import watching_backward
from npuprof_nb.model.notes import Note


class TorchSteps(StepFollower):
    """Ends steps as the option `step` says. ``auto`` counts the model's calls only until it sees a backward pass.

    Without `for_a_profiler` a step ends at once, which costs far less, except within `safe_for_a_profiler`.
    """

    def __init__(self, session: Stepped, step: str, *, for_a_profiler: bool = True) -> None:
        super().__init__(session, step)
        self._is_for_a_profiler = for_a_profiler
        self._boundary = Boundary(missed=self._miss_step)
        self._optimizer = OptimizerSteps(self._optimizer_stepped)
        self._forward = ForwardSteps(self._boundary, self._end_model_step)
        self._boundary.is_in_update = self._optimizer.is_in_update
        self._hooks = ExitStack()
        self._optimizer_hooks = ExitStack()
        self._forward_hooks = ExitStack()
        self._has_optimizer_stepped = False

    def __enter__(self) -> TorchSteps:
        with ExitStack() as hooks:
            hooks.enter_context(self._boundary.taking_requests())
            if self._is_for_a_profiler:
                # The boundary is the innermost, so that it learns of a compiled call after the model's count has.
                hooks.enter_context(self.safe_for_a_profiler())
            hooks.enter_context(self._optimizer_hooks)
            hooks.enter_context(self._forward_hooks)
            if self._step in ("auto", "optimizer"):
                self._optimizer_hooks.enter_context(self._optimizer.watching())
            if self._step in ("auto", "forward"):
                self._forward_hooks.enter_context(self._forward.watching())
            if self._step == "auto":
                self._forward_hooks.enter_context(watching_backward(self._backward_began, lambda: None))
            self._hooks = hooks.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()

    def safe_for_a_profiler(self) -> AbstractContextManager[None]:
        """Return a context within which steps end only where a profiler can take them."""
        return self._boundary.watching(ranges=self._step != "manual")

    @property
    def model(self) -> Callee:
        """The module or compiled function whose calls are the steps, while no optimizer has stepped."""
        return self._forward.model

    @torch._dynamo.disable
    def step_called(self, synchronize: bool) -> None:
        """End a step, or where the profiler cannot take one now, as soon as it can."""
        if self._step == "auto" and self._boundary.waits_for_ranges:
            self._boundary.cancel()  # It is the same step.
        if self._step in ("auto", "manual"):
            self._boundary.request(partial(super().step_called, synchronize), waits_for_ranges=False)

    def flush(self) -> None:
        """End the step that is due or still open."""
        self._forward.end_last_step()
        if self._steps_missed and not self._session.steps_run:
            self._miss_step()  # All of them would pass for one.
            self._boundary.cancel()
        self._boundary.flush()
        super().flush()

    def notes(self) -> list[Note]:
        """Return notes on what a step is, where the user may have meant something else."""
        if self._step == "manual" or self._has_optimizer_stepped:
            return super().notes()
        return super().notes() + self._forward.notes(has_steps=self._model_steps > 0)

    def _stop_following(self) -> None:
        self._optimizer_hooks.close()
        self._forward_hooks.close()

    def _miss_step(self) -> None:
        self._steps_missed += 1

    def _backward_began(self) -> None:
        """Count the model's calls no more, since a loop that trains may make several in a step."""
        if not self._forward.is_in_module:
            self._forward_hooks.close()

    def _optimizer_stepped(self, optimizer: object) -> None:
        if not self._optimizers.counts(optimizer):
            return
        if not self._has_optimizer_stepped:
            self._has_optimizer_stepped = True
            self._forward_hooks.close()
            self._boundary.cancel()
        elif self._boundary.is_clear_at_once():
            self._end_optimizer_step()
            return
        self._boundary.request(self._end_optimizer_step)
