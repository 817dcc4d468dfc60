"""Finishing a capture where a process ends without running ``atexit``: on SIGTERM, and in ``os._exit``."""

from __future__ import annotations

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from npuprof_nb.capture.shield import replaced

# The functions of `signal` call those of this module, however the program has imported them.
_NATIVE: Any = sys.modules["_signal"]
_set_handler = _NATIVE.signal
_get_handler = _NATIVE.getsignal
_CAUGHT_SIGNALS = re.compile(rb"SigCgt:\s*(\w+)")


class SIGTERM(BaseException):
    """Names the signal as what ended a capture. It is never raised."""


class SuddenEnds:
    """Calls `finish` with the cause before the process ends suddenly, and then lets it end as it would have.

    Its handler takes the place of SIGTERM's default action only, and the program sees it as ``SIG_DFL``. So a handler
    of the program's own runs as ever, and is not misled into calling the kit's as its predecessor.
    """

    def __init__(self, finish: Callable[[type[BaseException] | None], None]) -> None:
        self._finish = finish
        self._patches = ExitStack()
        self._is_held = False
        self._is_due = False
        self._is_blocked_for_fork = False

    def watch(self) -> None:
        """Begin to watch. Only the main thread may."""
        original_exit = os._exit

        def finish_and_exit(status: int) -> None:
            try:
                if threading.current_thread() is threading.main_thread():  # No other thread can stop the profiler.
                    self._finish(None)
            finally:
                original_exit(status)

        self._patches.enter_context(replaced(os, "_exit", finish_and_exit))
        self._patches.enter_context(replaced(_NATIVE, "signal", self._set_handler_for_program))
        self._patches.enter_context(replaced(_NATIVE, "getsignal", self._get_handler_for_program))
        if _get_handler(signal.SIGTERM) == signal.SIG_DFL and not _native_code_catches_sigterm():
            _set_handler(signal.SIGTERM, self._on_sigterm)
        if os.name == "posix":
            os.register_at_fork(before=self._before_fork, after_in_parent=self._unblock, after_in_child=self._in_child)

    def watch_exits_in_handlers(self, matters: Callable[[BaseException], bool]) -> None:
        """Also finish at a ``sys.exit`` in the handler of an error that `matters`, which ``atexit`` would not see.

        That is how Hydra and ``torch.multiprocessing.spawn`` end a program that has failed.
        """
        original_exit = sys.exit

        def finish_and_exit(*status: Any) -> None:
            error = sys.exc_info()[1]
            if error is not None and threading.current_thread() is threading.main_thread() and matters(error):
                self._finish(type(error))
            original_exit(*status)

        self._patches.enter_context(replaced(sys, "exit", finish_and_exit))

    def close(self) -> None:
        """Stop watching."""
        self._patches.close()
        if self._is_handling():
            with suppress(ValueError):  # This is another thread. The handler then stays, with nothing to finish.
                _set_handler(signal.SIGTERM, _NATIVE.SIG_DFL)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold SIGTERM back until the block ends, since a profiler that is changing its phase cannot be stopped."""
        was_held = self._is_held
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = was_held
            if self._is_due and not was_held:
                os.kill(os.getpid(), signal.SIGTERM)

    def _is_handling(self) -> bool:
        return bool(_get_handler(signal.SIGTERM) == self._on_sigterm)

    def _on_sigterm(self, *_: object) -> None:
        if self._is_held:
            self._is_due = True
            return
        self._is_held = True  # For good, so that a second signal cannot cut the writing short
        try:
            self._finish(SIGTERM)
        finally:
            _set_handler(signal.SIGTERM, _NATIVE.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _set_handler_for_program(self, number: int, handler: Any) -> Any:
        if number == signal.SIGTERM and handler == signal.SIG_DFL:
            handler = self._on_sigterm
        return self._disguised(_set_handler(number, handler))

    def _get_handler_for_program(self, number: int) -> Any:
        return self._disguised(_get_handler(number))

    def _disguised(self, handler: Any) -> Any:
        if handler == self._on_sigterm:
            return _NATIVE.SIG_DFL
        return handler

    def _before_fork(self) -> None:
        """Block SIGTERM, since Python forgets a signal that a child catches in its first moments."""
        if self._is_handling():
            blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            self._is_blocked_for_fork = signal.SIGTERM not in blocked_before

    def _unblock(self) -> None:
        if self._is_blocked_for_fork:
            self._is_blocked_for_fork = False
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _in_child(self) -> None:
        self.close()
        self._unblock()


def _native_code_catches_sigterm() -> bool:
    """Return whether Linux lists a handler for SIGTERM. Python does not know of one that native code has set."""
    try:
        caught = _CAUGHT_SIGNALS.search(Path("/proc/self/status").read_bytes())
    except OSError:
        return False
    return caught is not None and bool(int(caught[1], 16) >> (signal.SIGTERM - 1) & 1)
