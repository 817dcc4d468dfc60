"""A session in a program that has not asked for it at that moment, and so must never get an error from it."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any
from weakref import WeakSet

from npuprof_nb.capture.backends import BACKENDS
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.shield import replaced
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.options import CaptureOptions

# Those that the kit has made, in this process or before it was forked
_kits_profilers: WeakSet[Any] = WeakSet()


class HandedOverSession(Session):
    """A session that hands the ending of each step to `guard`, and calls `give_way` before another profiler starts."""

    def __init__(
        self,
        options: CaptureOptions,
        folder: Path | None,
        guard: Callable[[Callable[[], None]], None],
        give_way: Callable[[], None],
    ) -> None:
        self._guard = guard
        self._give_way = give_way
        super().__init__(options, folder)

    @property
    def is_inherited(self) -> bool:
        """Whether it was running in the process from which this one was forked."""
        return Session.running is self and not self.is_running

    def step(self, *arguments: Any, **options: Any) -> None:
        """End the current step, within the guard."""
        end_step = super().step
        self._guard(lambda: end_step(*arguments, **options))

    def start_over(self) -> None:
        """Begin the steps again, within the guard."""
        self._guard(super().start_over)

    @contextmanager
    def _rivals_kept_out(self) -> Iterator[None]:
        """Give way to another profiler, where a plain session would raise an error in the program."""
        _kits_profilers.add(self._backend.profiler)
        methods = [(Session, "__init__"), *product(self._backend.rivals(), ("start", "__enter__"))]
        with ExitStack() as patches:
            for owner, name in methods:
                if hasattr(owner, name):
                    patches.enter_context(replaced(owner, name, self._after_giving_way(getattr(owner, name))))
            yield

    def _after_giving_way(self, start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def start_alone(*arguments: Any, **options: Any) -> Any:
            self._give_way()
            return start(*arguments, **options)

        return start_alone


def drop_the_parents_session() -> None:
    """Stop the copy of a profiler that this process got by being forked."""
    session = Session.running
    if not isinstance(session, HandedOverSession) or not session.is_inherited:
        return
    if session.backend.traits.has_device:
        raise CaptureError(
            "It was forked from a process that had opened the device, so it cannot use that. Start it with spawn."
        )
    session.abandon()


def profiler_classes() -> tuple[type, ...]:
    """Return the class ``profile`` of torch, and that of each extension of it that has been imported."""
    extensions = [backend.torch_extension for backend in BACKENDS.values() if backend.torch_extension]
    packages = [sys.modules.get(f"{package}.profiler") for package in ("torch", *extensions)]
    # transfer_to_npu puts a function in the place of torch's class.
    return tuple(package.profile for package in packages if package and isinstance(package.profile, type))


def has_own_profiler() -> bool:
    """Return whether the program has made a profiler. One that waits for its window shows in no other way."""
    classes = profiler_classes()
    return any(issubclass(type(each), classes) and each not in _kits_profilers for each in gc.get_referrers(*classes))
