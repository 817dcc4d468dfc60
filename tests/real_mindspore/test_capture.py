"""`record` and the magic on MindSpore's CPU target."""

import csv
import importlib.util
import time
from collections import Counter
from pathlib import Path

import mindspore as ms
import pytest
from mindspore import nn, ops, profiler

import npuprof_nb
from npuprof_nb import CaptureError, OptionError, Schedule, record
from npuprof_nb.capture.backends.mindspore_profiler import compiler_module
from tests import kernel
from tests.real_mindspore.programs import MATMULS_PER_BATCH, Training, calls_per_step, codes, network

THREE = Schedule(active=3)
THREE_BATCHES = dict.fromkeys([1, 2, 3], MATMULS_PER_BATCH)


def trained(training, steps=5, **options):
    with record(**options) as prof:
        for _ in range(steps):
            training.step()
    return prof.result


def own_profiler(folder, **options):
    handler = profiler.tensorboard_trace_handler(str(folder))
    return profiler.profile(activities=[profiler.ProfilerActivity.CPU], on_trace_ready=handler, **options)


def test_there_is_no_torch():
    assert importlib.util.find_spec("torch") is None


@pytest.mark.parametrize("style", ["eager", "jit"])
def test_hotspots_are_mindspores_own_totals(style):
    profile = trained(Training(style), schedule=THREE)
    (totals,) = profile.info.path.glob("*/FRAMEWORK/cpu_op_type_info_0.csv")
    rows = list(csv.DictReader(totals.read_text().splitlines()))
    hotspots = profile.hotspots(top=100).set_index("type")
    assert set(hotspots.index) == {row["op_type"] for row in rows}
    for row in rows:
        expected = [int(row["type_occurrences"]), pytest.approx(float(row["total_compute_time"]) * 1000, rel=1e-4)]
        assert hotspots.loc[row["op_type"], ["count", "total_us"]].tolist() == expected
    assert (profile.info.backend, profile.info.versions["mindspore"]) == ("cpu", ms.__version__)
    assert "failed" not in set(profile.audit()["status"])


def test_a_step_lies_between_the_clocks_readings_around_it():
    training = Training()
    inner, outer = [], [time.time_ns()]
    with record(schedule=THREE) as prof:
        for _ in range(4):
            began = time.time_ns()
            training.step()
            time.sleep(0.01)
            inner.append((began, time.time_ns()))
            prof.step()
            outer.append(time.time_ns())
    steps = prof.result.steps
    assert steps["step"].tolist() == [1, 2, 3]
    for row in steps.itertuples():
        assert inner[row.step - 1][1] <= row.start_ns <= inner[row.step][0]
        assert inner[row.step][1] <= row.start_ns + row.step_us * 1000 <= outer[row.step + 1]


def test_queued_operators_stay_in_the_step_that_called_them():
    x = ops.ones((400, 400))
    with record(schedule=THREE) as prof:
        for step in range(4):
            for _ in range(3 * step):
                ops.matmul(x, x)
            prof.step()
    assert calls_per_step(prof.result) == {1: 3, 2: 6, 3: 9}


@pytest.mark.parametrize(
    ("style", "optimizer", "level"),
    [
        ("eager", "sgd", "L0"),
        ("eager", "adam", "L2"),
        ("eager", "experimental", "L1"),
        ("jit", "adam", "L1"),
        ("jit with a helper", "sgd", "L2"),
        ("jit gradients", "sgd", "L0"),
        ("cell", "sgd", "L0"),
    ],
)
def test_each_update_is_a_step_and_training_is_bit_identical(style, optimizer, level):
    plain, captured = Training(style, optimizer), Training(style, optimizer)
    expected = [plain.step() for _ in range(5)]
    with record(level, schedule=THREE) as prof:
        losses = [captured.step() for _ in range(5)]
    assert [loss.asnumpy().tobytes() for loss in losses] == [loss.asnumpy().tobytes() for loss in expected]
    assert captured.weights() == plain.weights() != Training(style, optimizer).weights()
    assert calls_per_step(prof.result) == THREE_BATCHES


@pytest.mark.parametrize("style", ["cell", "eager"])
def test_graph_mode(graph_mode, style):
    plain, captured = Training(style), Training(style)
    for _ in range(5):
        plain.step()
    assert calls_per_step(trained(captured, schedule=THREE)) == THREE_BATCHES
    assert captured.weights() == plain.weights()


def test_a_graph_from_bytecode_is_unharmed_and_needs_step_calls():
    plain, captured = Training("bytecode"), Training("bytecode")
    for _ in range(9):
        plain.step()
    assert "no_step_marked" in codes(trained(captured))
    with record(schedule=THREE) as prof:
        for _ in range(4):
            captured.step()
            prof.step()
    assert calls_per_step(prof.result) == THREE_BATCHES
    assert captured.weights() == plain.weights()


def test_a_graph_that_was_compiled_before_is_followed():
    training = Training("jit")
    training.step()
    assert calls_per_step(trained(training, schedule=THREE)) == THREE_BATCHES


def test_accumulated_batches_and_a_second_optimizer_make_one_step():
    first, second = Training(), Training()
    with record(schedule=THREE) as prof:
        for _ in range(4):
            for _ in range(2):
                _, gradients = first.gradients_of(first.x, first.y)
            first.optimizer(gradients)
            second.optimizer(gradients)
    assert calls_per_step(prof.result) == dict.fromkeys([1, 2, 3], 2 * MATMULS_PER_BATCH)


@pytest.mark.parametrize(("step", "compiled"), [("auto", False), ("forward", False), ("forward", True)])
def test_inference_has_a_step_for_each_call_with_what_follows_it(step, compiled):
    net, x, softmax = network(), ops.ones((4, 64)), nn.Softmax()

    def infer(x):
        return net(x)

    call = ms.jit(infer) if compiled else infer
    with record(step=step) as prof:
        for _ in range(3):
            softmax(softmax(call(x)))
    assert calls_per_step(prof.result) == calls_per_step(prof.result, "Softmax") == {0: 2, 1: 2, 2: 2}


def test_inference_is_counted_after_a_gradient_has_failed():
    training = Training()

    def fail(x):
        raise ZeroDivisionError(training.net(x).shape)

    with pytest.raises(ZeroDivisionError):
        ms.grad(fail)(training.x)
    training.net.set_grad()
    executor = compiler_module()._pynative_executor
    executor.set_grad_flag(True)  # As an operator's error can leave it
    try:
        with record(schedule=THREE) as prof:
            for _ in range(4):
                training.net(training.x)
    finally:
        executor.set_grad_flag(False)
    assert calls_per_step(prof.result) == {1: 2, 2: 2, 3: 2}


def test_inference_in_a_graph_is_counted_in_training_mode(graph_mode):
    net, x = network().set_train(), ops.ones((4, 64))
    with record(schedule=THREE) as prof:
        for _ in range(4):
            net(x)
    assert calls_per_step(prof.result) == {1: 2, 2: 2, 3: 2}


def test_gradients_without_an_optimizer_are_named_as_the_cause_of_no_steps():
    training = Training()
    with record() as prof:
        for _ in range(3):
            training.gradients_of(training.x, training.y)
    assert (prof.result.info.steps, "gradients_without_optimizer" in codes(prof.result)) == (None, True)


def test_inference_before_training_is_part_of_the_first_step():
    training = Training()
    with record() as prof:
        for _ in range(3):
            training.net(training.x)
        training.step()
    assert calls_per_step(prof.result) == {0: 3 * 2 + MATMULS_PER_BATCH}


@pytest.mark.parametrize(
    ("schedule", "steps", "recorded"),
    [
        (None, 3, [0, 1, 2]),
        (Schedule(skip_first=1, wait=1, active=2, repeat=2), 11, [3, 4, 7, 8]),
        (Schedule(warmup=0, active=1, repeat=3), 3, [0, 1, 2]),
        (Schedule(active=1, repeat=0), 4, [1, 3]),
        (Schedule(active=5), 3, [1, 2]),
    ],
)
def test_schedules(schedule, steps, recorded, capfd):
    training = Training()
    training.step().asnumpy()
    capfd.readouterr()
    profile = trained(training, steps, schedule=schedule, name="first try")
    assert calls_per_step(profile) == dict.fromkeys(recorded, MATMULS_PER_BATCH)
    assert profile.info.steps == len(recorded)
    assert calls_per_step(npuprof_nb.load(profile.info.path)) == calls_per_step(profile)
    assert all((window / "npuprof_record.json").exists() for window in profile.info.path.iterdir())
    assert "first-try" in profile.info.path.name
    assert capfd.readouterr() == ("", "")


def test_memory_is_that_of_the_window():
    trained(Training(), level="L2")  # MindSpore writes its samples again into the next capture.
    with record("L2") as prof:
        ops.exp(ops.ones((4, 4))).asnumpy()
        began_ns = time.time_ns()
        held = [ops.exp(ops.ones((1024, 1024))) for _ in range(3)]
        prof.step()
    assert "file_damaged" not in codes(prof.result)
    memory = prof.result.memory
    assert memory["time_ns"].min() >= prof.result.steps["start_ns"].min()
    before = memory.loc[memory["time_ns"] < began_ns, "allocated_bytes"].iloc[-1]
    assert 3 <= (memory["allocated_bytes"].max() - before) / held[0].nbytes <= 6.1


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_keeps_what_was_recorded_and_leaves_no_patch(error):
    training, call = Training(), nn.Cell.__call__

    def fail():
        with record(schedule=Schedule(active=5)):
            for _ in range(3):
                training.step()
            raise error

    with pytest.raises(error):
        fail()
    assert calls_per_step(npuprof_nb.last()) == dict.fromkeys([1, 2], MATMULS_PER_BATCH)
    assert nn.Cell.__call__ is call
    assert calls_per_step(trained(training, schedule=THREE)) == THREE_BATCHES


def test_an_operator_that_fails_late_does_not_jam_the_profiler():
    training = Training()
    with record() as prof:
        training.step()
        ms.mint.nn.functional.gelu(training.x)  # It has no kernel for the CPU.
    assert "operator_failed" in codes(prof.result)
    assert calls_per_step(trained(training, schedule=THREE)) == THREE_BATCHES


def test_a_loop_that_ends_in_warm_up_leaves_nothing():
    with pytest.raises(CaptureError, match="Nothing was recorded"):
        trained(Training(), 1, schedule=Schedule(warmup=3))
    assert not list(Path("npu-profiling").iterdir())


def test_a_block_without_operators_says_so():
    with record() as prof:
        prof.step()
    assert "no_kernels" in codes(prof.result)


@pytest.mark.parametrize(
    "option",
    [{"modules": True}, {"with_flops": True}, {"shapes": True}, {"stack": True}, {"l2_cache": True}, {"host": False}],
)
def test_what_cannot_be_recorded_is_refused(option):
    with pytest.raises(OptionError, match=next(iter(option)).replace("_", "-")):
        trained(Training(), **option)


def test_a_folder_that_mindspore_refuses():
    with pytest.raises(CaptureError, match="--dir"):
        trained(Training(), dir="a+b")


def test_the_users_own_profiler_is_refused_during_a_capture_and_works_around_it(tmp_path):
    training = Training()
    with own_profiler(tmp_path / "before"):
        training.step()
        with pytest.raises(CaptureError, match="already running"):
            trained(training)
    with record(schedule=THREE) as prof:
        for _ in range(4):
            with pytest.raises(CaptureError, match="Another profiler"):
                own_profiler(tmp_path / "during")
            training.step()
    assert calls_per_step(prof.result) == THREE_BATCHES
    prepared = own_profiler(tmp_path / "after", start_profile=False)
    trained(training)
    with prepared:
        training.step()
    assert Counter(npuprof_nb.load(tmp_path / "after").kernels["name"])["MatMul"] == MATMULS_PER_BATCH


def test_the_magic_in_a_kernel(tmp_path):
    repository = str(Path(__file__).parents[2])
    first_cell = "%load_ext npuprof_nb\nimport sys\nassert 'mindspore' not in sys.modules"
    with kernel.started(tmp_path, {"PYTHONPATH": repository}, first_cell) as running:
        reply = running.ok(
            "%%npu_profile --level L1 --active 3 -o p\n"
            "import mindspore\n"
            "mindspore.set_device('CPU')\n"
            "from tests.real_mindspore.programs import Training, calls_per_step\n"
            "training = Training()\n"
            "for _ in range(5):\n"
            "    training.step()"
        )
        assert "MatMul" in reply.displays[-1]["text/plain"]
        assert running.value("calls_per_step(p)") == THREE_BATCHES
        reply = running.ok("%%npu_profile --backend mindspore --loop --warmup 0 --active 2 -o p\ntraining.step();")
        assert "WARNING" not in reply.stderr + reply.stdout
        assert running.value("calls_per_step(p)") == dict.fromkeys([0, 1], MATMULS_PER_BATCH)
        endless = "%%npu_profile -o p\nwhile True:\n    training.step()\n    print('on', flush=True)"
        reply = running.run(endless, interrupt_on=lambda reply: reply.stdout.count("on") > 2)
        assert reply.error == "KeyboardInterrupt"
        assert running.value("calls_per_step(p)")[1] == MATMULS_PER_BATCH
        assert running.value("__import__('signal').getsignal(15).name") == "SIG_DFL"
