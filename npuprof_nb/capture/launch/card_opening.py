"""Noticing that a program opens a card, which is before it puts anything there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from npuprof_nb.capture.backends import BACKENDS
from npuprof_nb.capture.backends.base import Backend


def await_card_opening(opened: Callable[[type[Backend]], None], backend: str) -> None:
    """Have `opened` called as this process, or one that is forked from it, opens a card of the backend asked for.

    It runs on the thread that opens the card, under torch's lock, and must not raise.
    """
    waiting = [each for name, each in BACKENDS.items() if each.framework == "torch" and backend in ("auto", name)]

    def queue_calls() -> None:
        for each in [each for each in waiting if each.allocator()]:
            waiting.remove(each)
            each.allocator()._lazy_call(functools.partial(opened, each))

    queue_calls()
    if not any(each.torch_extension for each in waiting):
        return
    register = torch._register_device_module

    @functools.wraps(register)
    def register_and_queue(*arguments: Any, **options: Any) -> None:
        """Add a module such as ``torch.npu``, as an extension does that is imported after torch."""
        register(*arguments, **options)
        queue_calls()

    torch._register_device_module = register_and_queue
