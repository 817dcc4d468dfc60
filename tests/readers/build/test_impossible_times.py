"""Times that cannot be true are set aside with a note, in each format. Odd times that can be true are kept."""

import pytest

from tests.builders import EPOCH_US, database, kineto_file, launched, span, strings
from tests.readers.formats.sources import ascend_trace, left_out, note_codes, on_hardware, source

DAY_US = 86_400_000_000
# Each takes a start and a duration in microseconds.
DAMAGE = {
    "zero": lambda start, length: (0, length),
    "far": lambda start, length: (start + DAY_US, length),
    "negative": lambda start, length: (start, -length),
    "endless": lambda start, length: (0, start + length),
}


def in_ns(start, length, names=("startNs", "endNs")):
    return dict(zip(names, (start * 1000, (start + length) * 1000), strict=True))


def as_kineto(path, kernels, marks):
    events = [span("kernel", "MatMul_1", *times, pid=0, tid=7) for times in kernels]
    events += [span("user_annotation", f"ProfilerStep#{n}", *times) for n, times in enumerate(marks)]
    return kineto_file(path, events)


def as_ascend_trace(path, kernels, marks):
    events = [on_hardware("MatMul_1", *times) for times in kernels]
    return ascend_trace(path, events + [span("cpu_op", f"ProfilerStep#{n}", *times) for n, times in enumerate(marks)])


def as_ascend_database(path, kernels, marks):
    return database(
        path,
        STRING_IDS=strings("MatMul_1", *(f"ProfilerStep#{n}" for n in range(len(marks)))),
        TASK=[in_ns(*times) | {"globalTaskId": 1} for times in kernels],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 1}],
        PYTORCH_API=[in_ns(*times) | {"name": n + 1, "connectionId": None} for n, times in enumerate(marks)],
    )


def as_nsight(path, kernels, marks):
    names = ("start", "end")
    return database(
        path,
        StringIds=strings("MatMul_1"),
        CUPTI_ACTIVITY_KIND_KERNEL=[in_ns(*times, names) | {"demangledName": 0} for times in kernels],
        NVTX_EVENTS=[
            in_ns(*times, names) | {"eventType": 59, "text": f"ProfilerStep#{n}", "globalTid": 1}
            for n, times in enumerate(marks)
        ],
    )


WRITERS = [as_kineto, as_ascend_trace, as_ascend_database, as_nsight]


def three(length, origin=EPOCH_US):
    return [(origin + 100 * number, length) for number in range(3)]


@pytest.mark.parametrize("write", WRITERS)
def test_impossible_times_are_set_aside(tmp_path, write):
    def with_damage(length):
        return [*three(length), *(damage(EPOCH_US + 300, length) for damage in DAMAGE.values())]

    opened = source(write(tmp_path / "file", [*with_damage(60), three(60)[0]], with_damage(100)))
    assert opened.table("kernels")["duration_us"].tolist() == [60, 60, 60]
    assert opened.table("events")["duration_us"].tolist() == [100, 100, 100]
    assert left_out(opened) == {"lost": 4, "none": 1}
    assert {"kernels_left_out", "step_marks_left_out", "repeats_left_out"} <= note_codes(opened)


@pytest.mark.parametrize("write", WRITERS)
def test_a_clock_that_starts_at_zero_is_healthy(tmp_path, write):
    opened = source(write(tmp_path / "file", three(60, origin=0), three(100, origin=0)))
    assert (len(opened.table("kernels")), len(opened.table("events")), left_out(opened)) == (3, 3, {})


def test_two_bursts_a_day_apart_are_both_kept(tmp_path):
    kernels = three(60) + three(60, origin=EPOCH_US + DAY_US)
    assert len(source(as_kineto(tmp_path / "t.json", kernels, [])).table("kernels")) == 6


def test_zero_is_judged_before_the_base_time_is_added_and_when_all_kernels_have_it(tmp_path):
    events = [*launched("a", DAY_US, 0, 5, correlation=1), *launched("b", DAY_US + 10, 0, 5, correlation=2)]
    opened = source(kineto_file(tmp_path / "t.json", events, baseTimeNanoseconds=EPOCH_US * 1000))
    assert (opened.table("kernels", missing_ok=True), left_out(opened)) == (None, {"lost": 2})


def test_an_operator_within_its_namesake_is_no_repeat_unless_more_is_repeated(tmp_path):
    events = [span("cpu_op", "aten::sum", 0, 9)] * 2 + launched("sum", 2, 20, 5, correlation=1)
    healthy = source(kineto_file(tmp_path / "healthy.json", events))
    assert (len(healthy.table("events")), note_codes(healthy)) == (3, set())
    doubled = source(kineto_file(tmp_path / "doubled.json", events[1:] * 2))
    assert (len(doubled.table("events")), len(doubled.table("kernels"))) == (2, 1)
