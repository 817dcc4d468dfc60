"""The rounds of ``npuprof try``, and what it shows, over launches that are made up."""

import json
from collections import Counter

import pytest
from msgspec.structs import replace

from npuprof_nb.cli import main
from npuprof_nb.commands import try_
from npuprof_nb.experiments.programs.failures import LaunchError
from npuprof_nb.experiments.programs.handover import StepKind, Timing, WeightSample
from npuprof_nb.experiments.programs.plan import Plan
from npuprof_nb.experiments.programs.rounds import Rounds
from npuprof_nb.experiments.programs.settings import parse_grid
from npuprof_nb.experiments.programs.weights import agreement


def timed(request, step_us, **fields):
    """Return the timing of a process that has done as it was asked. A rehearsal finds 40 steps enough."""
    steps = request.steps or 40
    fields = {"peak_bytes": 1000, "weights": WeightSample([2], [0, 0], [3, 4])} | fields
    return Timing(pid=1, steps_run=request.warmup + steps, steps=steps, step_us=step_us, is_final=True, **fields)


@pytest.fixture
def tried(monkeypatch, capsys):
    """Return a function that runs the command over `program`, which gets the value of V and the request."""

    def run(flags, program, status=0):
        def launch(command, variables, request, timeout_s):
            run.launches.append((variables["V"], request.steps))
            return program(variables["V"], request)

        run.launches = []
        monkeypatch.setattr(try_, "launch", launch)
        assert main(["try", "--json", *flags.split(), "--", "true", "{N}"]) == status
        out, run.err = capsys.readouterr()
        return json.loads(out or "null")

    return run


def column(result, name):
    return [row[name] for row in result["table"]]


def test_a_rehearsal_then_balanced_rounds(tried, tmp_path):
    steps_us = {"a": 300, "b": 200}
    result = tried(f"--env V=a,b -o {tmp_path}/r.html", lambda value, request: [timed(request, steps_us[value])])
    assert tried.launches[0] == ("a", None)
    assert {steps for _, steps in tried.launches[1:]} == {40}
    order = "".join(value for value, _ in tried.launches[1:])
    assert len(order) == 12
    assert {order[0:4], order[4:8], order[8:12]} <= {"abba", "baab"}
    assert column(result, "speedup") == pytest.approx([1, 1.5])
    assert (result["best"], result["rounds"]) == ("V=b", 6)
    assert "memory is the process's peak resident size" in result["facts"]
    assert "V=b" in (tmp_path / "r.html").read_text()


def test_a_job_has_its_slowest_ranks_step_and_its_highest_peak(tried):
    def program(value, request):
        return [timed(request, 100, card="NPU", peak_bytes=7), timed(request, 120, card="NPU", peak_bytes=5, rank=1)]

    result = tried("--env V=a,b", program)
    assert (column(result, "step_us"), column(result, "peak_bytes")) == ([120, 120], [7, 7])
    assert "memory is the allocator's peak" in result["facts"]


def test_a_larger_batch_is_judged_by_its_throughput_or_warned_of(tried):
    def program(value, request):
        return [timed(request, {"8": 1000, "32": 2000}[value])]

    result = tried("--env V=8,32 --per V", program)
    assert (column(result, "step_us"), column(result, "verdict")) == ([1000, 500], ["baseline", "faster"])
    assert "A whole step took 1.00 ms with V=8, 2.00 ms with V=32." in result["notes"][-1]
    assert "add --per N" in tried("--env V=8 --arg N=1,2", program)["notes"][-1]


def test_a_failure_is_a_row_and_the_others_go_on(tried):
    def program(value, request):
        if value == "b" and tried.launches.count(("b", 9)) == 3:
            raise LaunchError("RuntimeError: out of memory", [])
        return [timed(request, 100)]

    result = tried("--env V=a,b,c --steps 9", program)
    assert column(result, "verdict") == ["baseline", "failed", "same"]
    assert result["table"][1]["error"] == "RuntimeError: out of memory"
    assert Counter(value for value, _ in tried.launches) == {"a": 6, "b": 3, "c": 6}


def test_steps_of_another_kind_are_not_compared_and_nothing_more_is_launched(tried):
    kinds = {"a": StepKind(), "b": StepKind("Net", 20)}
    result = tried("--env V=a,b --steps 9", lambda value, request: [timed(request, 100, kind=kinds[value])])
    assert "Its step was a call of Net" in result["table"][1]["error"]
    assert tried.launches == [("a", 9), ("b", 9)]


def test_a_failing_baseline_is_an_error_with_its_output(tried):
    def program(value, request):
        raise LaunchError("ValueError: no data", ["loading", "ValueError: no data"])

    assert tried("--env V=a,b", program, status=1) is None
    assert "The baseline, V=a, gave no timing" in tried.err
    assert tried.err.endswith("loading\nValueError: no data\n")


def test_a_program_that_ends_early_is_timed_over_the_steps_it_has(tried):
    def program(value, request):
        if value == "b" and request.steps > 7:
            return [Timing(pid=1, steps_run=5 + 7, has_exited=True)]
        return [timed(request, 100, graphs_compiled=int(value == "b"))]

    notes = tried("--env V=a,b --steps 20", program)["notes"]
    assert [steps for value, steps in tried.launches if value == "b"] == [20, 7, 7, 7, 7, 7, 7]
    assert "With V=b the program ends after 7 timed steps." in notes
    assert "Raise --warmup" in notes[-1]


@pytest.mark.parametrize(("launches", "rounds"), [(3, None), (7, 3)])
def test_an_interrupt_shows_the_whole_rounds(tried, launches, rounds):
    def program(value, request):
        if len(tried.launches) > launches:
            raise KeyboardInterrupt
        return [timed(request, 100)]

    result = tried("--env V=a,b --steps 9", program, status=130)
    assert (result and result["rounds"]) == rounds


@pytest.mark.parametrize(("seconds", "noisy_rounds"), [(0, 6), (295, 10), (305, 12)])
def test_only_a_noisy_setting_gets_more_rounds_and_only_within_the_time(seconds, noisy_rounds):
    """A launch takes 10 s, so six rounds end at 180 s, and each further pair takes 40 s. The first of those is
    expected to take 60 s, as the one before it did."""
    launches = []

    def launcher(setting, request):
        launches.append(setting.name)
        is_slow = setting.name == "V=noisy" and launches.count(setting.name) % 2
        return [timed(request, 150 if is_slow else 100)]

    settings = parse_grid(["V=base,steady,noisy"], [], [], ["true"]).settings
    rounds = Rounds(settings, Plan(seconds=seconds, steps=9), launcher, clock=lambda: 10 * len(launches))
    rounds.run()
    assert [len(series.launches) for series in rounds.series] == [noisy_rounds, 6, noisy_rounds]


MOVED_BY_5 = WeightSample([2], [100, 100], [103, 104])


def test_weights_are_judged_by_how_far_they_moved():
    close = agreement([MOVED_BY_5] * 2, [replace(MOVED_BY_5, after=[103, 104.005])])
    far = agreement([MOVED_BY_5] * 2, [MOVED_BY_5, replace(MOVED_BY_5, after=[103, 104.1])])
    assert (close.outputs, close.max_error) == ("same", pytest.approx(0.001))
    assert (far.outputs, far.max_error) == ("differ", pytest.approx(0.02))
    assert agreement([MOVED_BY_5] * 2, [replace(MOVED_BY_5, after=[103, float("nan")])]).outputs == "differ"


@pytest.mark.parametrize(
    ("baseline", "setting", "remark"),
    [
        ([None, None], None, "Only the weights"),
        ([MOVED_BY_5], MOVED_BY_5, "only once"),
        ([MOVED_BY_5, replace(MOVED_BY_5, after=[103, 105])], MOVED_BY_5, "Seed the program"),
        ([WeightSample([1], [1], [1])] * 2, WeightSample([1], [1], [1]), "did not move"),
        ([MOVED_BY_5] * 2, replace(MOVED_BY_5, sizes=[1, 1]), "other shapes"),
    ],
)
def test_weights_that_show_nothing_are_unchecked(baseline, setting, remark):
    found = agreement(baseline, [setting])
    assert found.outputs == "unchecked"
    assert remark in found.remark


def test_weights_that_overflow_late_differ_and_steps_of_another_size_are_unchecked():
    overflowing = WeightSample([2], [100, 100], [103, 104], stay_finite=False)
    elsewhere = WeightSample([2], [100, 100], [90, 90])
    assert agreement([MOVED_BY_5] * 2, [overflowing]).outputs == "differ"
    assert agreement([MOVED_BY_5] * 2, [overflowing], is_same_work=False).outputs == "differ"
    assert agreement([MOVED_BY_5] * 2, [elsewhere], is_same_work=False).outputs == "unchecked"
