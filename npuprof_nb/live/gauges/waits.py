"""How long a rank waits for the others: in torch.distributed's collectives, and at the end of DDP's backward pass.

On a device the host does not wait, but the stream does. There each wait is also put between two events.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import torch
import torch.distributed as distributed
from torch._dynamo import compiled_autograd

from npuprof_nb.capture.torch_patches import RUN_BACKWARD, in_backward, in_compiled_code, patched
from npuprof_nb.model.watching import UNKNOWN

# ProcessGroup's methods are patched, since users import the functions of torch.distributed by name.
_COLLECTIVE = re.compile(
    r"_?(all_?reduce|all_?gather|all_?to_?all|reduce|broadcast|gather|scatter|send|recv|(monitored_)?barrier)(_\w+)?"
)
# A step with more waits than this has them timed on the device only in every so many steps, the same on each rank.
# That is an odd number, since programs do extra work in every second, fourth or tenth step.
_FEW_WAITS = 8
_SAMPLING_STEPS = 7
EventPair = tuple[Any, Any]


class WaitGauge:
    """Patches torch until `hooks` is closed.

    Attributes
    ----------
    record_event
        Where there is a device, records an event on the current stream and returns it, or None if it cannot.
    """

    def __init__(self, hooks: ExitStack) -> None:
        self.record_event: Callable[[], Any] | None = None
        self._hooks = hooks
        self._sees_functional = False
        self._thread = get_ident()
        self._wait_ns = UNKNOWN
        self._count = 0
        self._since: int | None = None
        self._first_event: Any = None
        self._event_pairs: list[EventPair] = []
        self._times_the_device = True
        self._expects_reduction = False
        group = distributed.ProcessGroup
        waiting = [(group, name) for name in dir(group) if _COLLECTIVE.fullmatch(name)]
        waiting += [(torch._C._distributed_c10d.Work, "wait"), (torch._C.Future, "wait")]
        waiting.append((distributed, "_broadcast_coalesced"))
        for owner, name in waiting:
            if hasattr(owner, name):
                hooks.enter_context(patched(owner, name, self._timing))
        hooks.enter_context(patched(distributed.Reducer, "prepare_for_backward", self._expecting_reduction))
        hooks.enter_context(patched(torch.autograd, RUN_BACKWARD, self._timing_backward))

    def look_for_functional_collectives(self) -> None:
        """Also time the waits for the results of those that DTensor uses, once they have been imported."""
        result = getattr(sys.modules.get("torch.distributed._functional_collectives"), "AsyncCollectiveTensor", None)
        if result and not self._sees_functional:
            self._sees_functional = True
            for name in {"wait", "trigger_wait"} & vars(result).keys():
                self._hooks.enter_context(patched(result, name, self._timing))

    @property
    def is_waiting(self) -> bool:
        """Whether the host is within a wait now."""
        return self._since is not None

    def end_step(self, next_step: int) -> tuple[int, list[EventPair]]:
        """Return the step's wait on the host, or UNKNOWN, and the events around each of its waits on the device."""
        wait_ns, pairs = self._wait_ns, self._event_pairs
        self._wait_ns, self._event_pairs = min(wait_ns, 0), []
        if self.record_event and len(pairs) < self._count:
            wait_ns, pairs = UNKNOWN, []
        self._times_the_device = self._count <= _FEW_WAITS or next_step % _SAMPLING_STEPS == 0
        self._count = 0
        return wait_ns, pairs

    def _begin(self) -> None:
        if self.record_event and self._times_the_device:
            self._first_event = self.record_event()
        self._since = perf_counter_ns()

    def _end(self) -> None:
        if self._since is None:
            return
        self._wait_ns = max(self._wait_ns, 0) + perf_counter_ns() - self._since
        self._since = None
        self._count += 1
        first, self._first_event = self._first_event, None
        if first is not None and self.record_event and (last := self.record_event()) is not None:
            self._event_pairs.append((first, last))

    def _timing(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if in_compiled_code() or self._since is not None or not (get_ident() == self._thread or in_backward()):
                return wait(*arguments, **options)
            self._begin()
            try:
                return wait(*arguments, **options)
            finally:
                self._end()

        return timed

    def _expecting_reduction(self, prepare: Callable[..., Any]) -> Callable[..., Any]:
        def prepared(*arguments: Any, **options: Any) -> Any:
            self._expects_reduction = True
            return prepare(*arguments, **options)

        return prepared

    def _timing_backward(self, run_backward: Callable[..., Any]) -> Callable[..., Any]:
        """DDP waits in a callback that runs after the last gradient. One that is queued before it marks the start."""

        def timed(outputs: Any, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if not self._expects_reduction or in_compiled_code() or (root := self._root_to_hook(outputs)) is None:
                return run_backward(outputs, *arguments, **options)
            hook = root.register_prehook(self._queue_the_beginning)
            try:
                return run_backward(outputs, *arguments, **options)
            finally:
                self._end()
                hook.remove()

        return timed

    def _root_to_hook(self, outputs: Any) -> Any:
        """Return the first node of the loop's own backward pass, or None if a hook would be compiled with it."""
        if get_ident() != self._thread or in_backward() or compiled_autograd.compiled_autograd_enabled:
            return None
        self._expects_reduction = False
        if isinstance(outputs, tuple | list) and outputs:
            outputs = outputs[0]
        return getattr(outputs, "grad_fn", None)

    def _queue_the_beginning(self, _: object) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._begin)
