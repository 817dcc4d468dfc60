"""The kit's logger, and the timing of the stages of its work. It is silent unless the user configures logging."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("npuprof_nb")
logger.addHandler(logging.NullHandler())


class Stage:
    """A piece of work that is being timed."""

    is_logged = True

    def discard(self) -> None:
        """Leave it out of the log, since it turned out to be no work."""
        self.is_logged = False


@contextmanager
def stage(message: str, *arguments: object) -> Iterator[Stage]:
    """Log at INFO how long a block took, if it succeeds. A stage's time includes that of the stages within it."""
    running = Stage()
    began = time.perf_counter()
    yield running
    if running.is_logged:
        logger.info(f"{message}: %.3f s", *arguments, time.perf_counter() - began)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Print the kit's log during a block, as ``npuprof -v`` does."""
    level_before = logger.level
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("npuprof: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level_before)
