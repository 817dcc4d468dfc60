"""Ascend's extra hop: an operator enqueues, a second thread dequeues and calls CANN, and the device runs the kernel."""

import math

from tests.analysis.scenes import Scene
from tests.builders import cells

ENTRIES = 20


def queued(operator_us, dequeue_us, kernel_us):
    """Return the profile of operators that each hand on their kernel at once, and the time that the last one ends."""
    scene, dequeued, done = Scene(), 0, 0
    for number in range(ENTRIES):
        enqueued = (number + 1) * operator_us
        scene.host("aclnnMm", enqueued - operator_us, operator_us, "operator", kernel=number)
        scene.host("Enqueue@aclnnMm", enqueued - 1, 1)
        dequeued = max(dequeued, enqueued) + dequeue_us
        scene.host("Dequeue@aclnnMm", dequeued - dequeue_us, dequeue_us, thread=2)
        done = max(done, dequeued) + kernel_us
        kernel = {"step": 1, "name": "MatMul", "type": "MatMul", "stream": 2, "core": "AI_CORE"}
        scene.kernels.append(kernel | {"start_ns": 1000 * (done - kernel_us), "duration_us": kernel_us})
    scene.host("aclrtSynchronizeDevice", dequeued, done - dequeued).host("ProfilerStep#1", 0, done, "range")
    return scene.profile(), done


def test_the_queues_thread_can_be_the_bottleneck():
    p, step_us = queued(operator_us=10, dequeue_us=100, kernel_us=30)
    assert step_us == 10 + ENTRIES * 100 + 30
    by_kind = p.critical_path().groupby("kind")["duration_us"].sum()
    assert by_kind.to_dict() == {"operator": 10, "task queue": 2000, "compute": 30}
    assert p.what_if({"matmul": math.inf}).gain_us == 30
    assert p.what_if({"task queue": 2}).step_us == queued(10, 50, 30)[1]
    assert p.what_if({"host": 2}).step_us == queued(5, 50, 30)[1]
    assert p.what_if({"host": 10}).step_us == 1 + 10 + ENTRIES * 30


def test_the_program_can_be_the_bottleneck():
    p, _ = queued(operator_us=100, dequeue_us=10, kernel_us=30)
    assert cells(p.critical_path().tail(3), "side", "kind", "name", "duration_us") == [
        ["host", "operator", "aclnnMm", 100],
        ["host", "task queue", "aclnnMm", 10],
        ["device", "compute", "MatMul", 30],
    ]


def test_the_device_can_be_the_bottleneck():
    p, _ = queued(operator_us=10, dequeue_us=40, kernel_us=100)
    assert p.what_if({"matmul": 2}).step_us == queued(10, 40, 50)[1]
    assert p.what_if({"matmul": 10}).step_us == queued(10, 40, 10)[1]
