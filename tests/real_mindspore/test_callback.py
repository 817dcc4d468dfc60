"""The callback for MindSpore's Model."""

import doctest
from types import SimpleNamespace

import mindspore as ms
import pytest
from mindspore import nn

from npuprof_nb import CaptureError, OptionError, Schedule, record
from npuprof_nb.integrations import mindspore as integration
from npuprof_nb.integrations.mindspore import ProfilerCallback
from tests.real_mindspore.programs import MATMULS_PER_BATCH, batches, calls_per_step, codes, network


def model():
    net = network()
    return ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01), metrics={"mse"})


def weights(trained):
    return [weight.asnumpy().tobytes() for weight in trained.train_network.get_parameters()]


@pytest.mark.parametrize("in_a_graph", [False, True])
@pytest.mark.parametrize("sink", [False, True])
def test_each_batch_is_a_step_and_training_is_bit_identical(request, in_a_graph, sink):
    if in_a_graph:
        request.getfixturevalue("graph_mode")
    plain, captured, callback = model(), model(), ProfilerCallback(schedule=Schedule(active=3))
    plain.train(2, batches(3), dataset_sink_mode=sink)
    captured.train(2, batches(3), callbacks=[callback], dataset_sink_mode=sink)
    assert weights(captured) == weights(plain)
    assert calls_per_step(callback.result) == dict.fromkeys([1, 2, 3], MATMULS_PER_BATCH)
    assert "sunk_steps" not in codes(callback.result)  # The CPU does not sink.


@pytest.mark.parametrize("in_a_graph", [False, True])
def test_record_finds_the_same_steps_without_the_callback(request, in_a_graph):
    if in_a_graph:
        request.getfixturevalue("graph_mode")
    with record(schedule=Schedule(active=3)) as prof:
        model().train(2, batches(3))
    assert calls_per_step(prof.result) == dict.fromkeys([1, 2, 3], MATMULS_PER_BATCH)


@pytest.mark.parametrize("in_a_graph", [False, True])
def test_each_batch_of_an_evaluation_by_itself_is_a_step(request, in_a_graph):
    if in_a_graph:
        request.getfixturevalue("graph_mode")
    callback, evaluated = ProfilerCallback(schedule=Schedule(active=3)), model()
    assert evaluated.eval(batches(5), callbacks=[callback]) == evaluated.eval(batches(5))
    assert calls_per_step(callback.result) == {1: 2, 2: 2, 3: 2}


def test_an_evaluation_does_not_end_the_capture():
    callback = ProfilerCallback(schedule=Schedule(active=3))
    model().fit(2, batches(2), batches(1), callbacks=[callback])
    assert calls_per_step(callback.result) == {1: MATMULS_PER_BATCH, 2: MATMULS_PER_BATCH + 2, 3: MATMULS_PER_BATCH}
    assert "evaluation_in_step" in codes(callback.result)


def test_a_failure_keeps_what_was_recorded_and_the_callback_serves_again():
    class Failing(ms.Callback):
        def on_train_step_begin(self, run_context):
            if run_context.original_args().cur_step_num == 3:
                raise ValueError("diverged")

    callback = ProfilerCallback()
    with pytest.raises(ValueError, match="diverged"):
        model().train(1, batches(5), callbacks=[callback, Failing()])
    assert (callback.result.info.steps, "capture_cut_short" in codes(callback.result)) == (2, True)
    model().train(1, batches(3), callbacks=[callback])
    assert callback.result.info.steps == 3


def test_only_the_chosen_ranks_record(monkeypatch):
    monkeypatch.setenv("RANK_ID", "1")
    first, second = ProfilerCallback(), ProfilerCallback(ranks=1)
    model().train(1, batches(2), callbacks=[first])
    model().train(1, batches(2), callbacks=[second])
    assert first.result is None
    assert (second.result.info.rank, calls_per_step(second.result)) == (1, dict.fromkeys([0, 1], MATMULS_PER_BATCH))


def test_refusals():
    with pytest.raises(CaptureError, match="the run has 2 steps"):
        model().train(1, batches(2), callbacks=[ProfilerCallback(schedule=Schedule(skip_first=5))])
    with pytest.raises(OptionError, match="set_device"):
        ProfilerCallback(backend="npu")


def test_sunk_batches_are_one_step_with_a_note(graph_mode):
    """Only a device sinks, so the calls that MindSpore would make there are made by hand."""
    run = SimpleNamespace(epoch_num=2, batch_num=50, dataset_sink_mode=True, network=None)
    context = SimpleNamespace(original_args=lambda: run)
    with pytest.raises(CaptureError, match="the run has 2 steps"):
        ProfilerCallback(schedule=Schedule(skip_first=1)).on_train_begin(context)
    with ProfilerCallback() as callback:
        callback.on_train_begin(context)
        ms.ops.exp(ms.ops.ones(4))
        callback.on_train_step_end(context)
    assert any("each step is 50 batches" in note for note in callback.result.notes)


def test_the_example_in_the_help():
    outcome = doctest.testmod(integration)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
