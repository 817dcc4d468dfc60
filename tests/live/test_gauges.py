"""The gauge of a card, against a simulated one that lags behind the host, and that of a rank's waits."""

import threading
import time
from contextlib import ExitStack

import pytest
import torch
import torch.distributed as distributed

from npuprof_nb.live.gauges.device import DeviceGauge
from npuprof_nb.live.gauges.waits import WaitGauge
from npuprof_nb.model.watching import UNKNOWN, StepRow

SECOND = 10**9


class LaggingCard:
    """Has work queued until `queued_ms`, and has got as far as `done_ms`. It cannot be waited for."""

    def __init__(self):
        self.queued_ms = self.done_ms = self.events_made = 0
        self.is_capturing = False

    def current_stream(self, card):
        return None

    def is_current_stream_capturing(self):
        return self.is_capturing

    def memory_stats_as_nested_dict(self, card):
        return {}

    def Event(self, enable_timing):
        self.events_made += 1
        return LaggingEvent(self)


class LaggingEvent:
    def __init__(self, card):
        self.card = card

    def record(self, stream):
        assert not self.card.is_capturing
        self.at_ms = self.card.queued_ms

    def query(self):
        assert not self.card.is_capturing
        return self.at_ms <= self.card.done_ms

    def elapsed_time(self, later):
        assert later.query(), "This would wait for the card."
        return later.at_ms - self.at_ms


@pytest.fixture
def card():
    return LaggingCard()


def test_steps_come_out_in_order_once_the_card_has_passed_them_and_events_are_used_again(card):
    rows = []
    gauge = DeviceGauge(card, 0, rows.append)
    for step in range(100):
        card.done_ms = card.queued_ms - 25  # Three steps behind, with this one
        card.queued_ms += 10 + step % 2
        gauge.end_step(StepRow(step, 0, 1), [], (step + 1) * SECOND)
    assert [row.device_ns for row in rows] == [10e6, 11e6] * 48
    gauge.release()
    assert [(row.step, row.device_ns) for row in rows[96:]] == [(step, UNKNOWN) for step in range(96, 100)]
    assert card.events_made <= 6


def test_nothing_touches_the_card_while_it_captures_a_graph_and_a_stuck_card_holds_only_so_many(card):
    rows = []
    gauge = DeviceGauge(card, 0, rows.append)
    for step in range(1000):
        card.is_capturing = step == 1
        card.queued_ms += 10
        card.done_ms = min(card.queued_ms, 50)
        gauge.end_step(StepRow(step, 0, 1), [], (step + 1) * SECOND)
    assert [row.device_ns for row in rows[:6]] == [10e6, UNKNOWN, UNKNOWN, 10e6, 10e6, UNKNOWN]
    assert len(rows) == 1000 - 512


@pytest.fixture
def waits():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    with ExitStack() as hooks:
        yield WaitGauge(hooks)
    distributed.barrier()  # The patched methods work again.
    distributed.destroy_process_group()


def test_ddps_wait_is_timed_without_the_backward_pass_itself(waits):
    def slow_reduction(_, bucket):
        future = torch.futures.Future()
        threading.Timer(0.05, future.set_result, [bucket.buffer()]).start()
        return future

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    model.register_comm_hook(None, slow_reduction)
    output = model(torch.ones(4))
    output.register_hook(lambda _: time.sleep(0.3))
    waits.end_step(0)
    output.sum().backward()
    assert 0.03 * SECOND < waits.end_step(1)[0] < 0.3 * SECOND


def test_the_waits_for_futures_and_for_functional_collectives_are_seen(waits):
    from torch.distributed import _functional_collectives as functional

    waits.look_for_functional_collectives()
    result = functional.all_reduce(torch.ones(1), "sum", distributed.group.WORLD)
    assert waits.end_step(1)[0] == UNKNOWN
    assert (result + 1).item() == 2
    assert waits.end_step(2)[0] > 0
    future = torch.futures.Future()
    threading.Timer(0.03, future.set_result, [1]).start()
    future.wait()
    assert waits.end_step(3)[0] > 0.01 * SECOND


def test_on_a_card_many_waits_are_timed_only_in_every_seventh_step(waits, card):
    rows = []
    gauge = DeviceGauge(card, 0, rows.append)

    def record_event():
        card.done_ms = card.queued_ms = card.queued_ms + 1000
        return gauge.record_event()

    waits.record_event = record_event
    for step in range(10):
        for _ in range(5):  # Each is a call and a wait.
            distributed.all_reduce(torch.ones(1))
        wait_ns, pairs = waits.end_step(step + 1)
        gauge.end_step(StepRow(step, 0, 1, wait_ns=wait_ns), pairs, (step + 1) * SECOND)
    assert {row.step: row.wait_ns for row in rows if row.wait_ns != UNKNOWN} == {0: 10 * SECOND, 7: 10 * SECOND}
