"""The real frameworks, each training a tiny model on the CPU."""

import copy
import gc
import importlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import npuprof_nb
from npuprof_nb import CaptureError, Schedule
from tests.capture.training import Counting, nested_steps, sines
from tests.conftest import REPOSITORY

THREE = Schedule(active=3)
EXPECTED = {1: 2, 2: 3, 3: 4}


class Failing(Counting):
    def forward(self, x):
        if self.calls == 3:
            raise ZeroDivisionError
        return super().forward(x)


def with_lightning(package):
    def fit(model, folder, steps, **options):
        from npuprof_nb.integrations.lightning import ProfilerCallback

        lightning = importlib.import_module(package)

        class Module(lightning.LightningModule):
            def training_step(self, batch, _):
                return self.model(batch)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        module, callback = Module(), ProfilerCallback(dir=folder, backend="cpu", **options)
        module.model = model
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=[callback], **quiet)
        return callback, lambda: trainer.fit(module, torch.utils.data.DataLoader(torch.ones(steps, 4)))

    return fit


def with_transformers(model, folder, steps, **options):
    import transformers

    from npuprof_nb.integrations.transformers import ProfilerCallback

    class Wrapper(torch.nn.Module):
        def forward(self, x):
            return {"loss": self.model(x)}

    wrapper, callback = Wrapper(), ProfilerCallback(dir=folder / "captures", backend="cpu", **options)
    wrapper.model = model
    arguments = transformers.TrainingArguments(
        folder / "out",
        per_device_train_batch_size=1,
        num_train_epochs=1,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
    )
    trainer = transformers.Trainer(wrapper, arguments, train_dataset=[{"x": torch.ones(4)}] * steps)
    trainer.add_callback(callback)
    return callback, trainer.train


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning", "transformers"])
def prepare(request):
    return with_transformers if request.param == "transformers" else with_lightning(request.param)


def test_each_batch_is_a_step(prepare, tmp_path):
    callback, train = prepare(Counting(), tmp_path, 6, level="L1", schedule=THREE, modules=True)
    assert callback.result is None
    train()
    assert sines(callback.result) == EXPECTED
    assert nested_steps(callback.result) == []
    assert "model.layers.0" in set(callback.result.events["attribute"].dropna())


def test_a_failure_stops_the_profiler_and_leaves_the_result(prepare, tmp_path):
    callback, train = prepare(Failing(), tmp_path, 6, schedule=THREE)
    with pytest.raises(ZeroDivisionError):
        train()
    assert not torch.autograd._profiler_enabled()
    assert sines(callback.result) == {1: 2, 2: 3}


def test_a_run_that_is_too_short_is_refused_before_it_trains(prepare, tmp_path):
    model = Counting()
    _, train = prepare(model, tmp_path, 6, schedule=Schedule(skip_first=20))
    with pytest.raises(CaptureError, match="has 6 steps, and the schedule needs 22"):
        train()
    assert model.calls == 0


def test_the_device_is_awaited_before_each_recorded_step(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr("npuprof_nb.capture.backends.cpu.CpuBackend.synchronize", lambda _: torch.cos(torch.ones(1)))
    callback, train = prepare(Counting(), tmp_path, 6, schedule=THREE)
    train()
    assert set(callback.result.kernels.query("name == 'aten::cos'")["step"]) == {1, 2, 3}


DEEPSPEED = """
import sys, torch, npuprof_nb
from tests.capture.training import Counting
folder = sys.argv[1]
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)

def train(stage):
    import deepspeed
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    model = Counting()
    groups = [{"params": [parameter]} for parameter in model.parameters()]
    config = {"train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2}
    config["zero_optimization"] = {"stage": stage}
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(groups), config=config)
    for _ in range(8):
        engine.backward(engine(torch.ones(1, 4)))
        engine.step()

for stage in (2, 0):  # The first time, DeepSpeed is imported only after the capture has begun.
    with npuprof_nb.record(dir=f"{folder}/{stage}", backend="cpu", schedule=npuprof_nb.Schedule(active=3)):
        train(stage)
"""


def test_deepspeed_steps_follow_the_engine(tmp_path):
    ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    variables = os.environ | ranks | {"DS_ACCELERATOR": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", DEEPSPEED, tmp_path], cwd=REPOSITORY, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for stage in ("2", "0"):
        profile = npuprof_nb.load(tmp_path / stage)
        assert sines(profile) == {1: 3 + 4, 2: 5 + 6, 3: 7 + 8}, stage
        assert nested_steps(profile) == []


@pytest.mark.parametrize(("step", "noted"), [(0, False), (1, True)])
def test_an_evaluation_within_the_window_is_pointed_out(tmp_path, step, noted):
    from npuprof_nb.integrations.transformers import ProfilerCallback

    callback = ProfilerCallback(dir=tmp_path, backend="cpu", schedule=Schedule())
    callback.on_train_begin(None, SimpleNamespace(max_steps=2, global_step=0), None)
    for number in range(2):
        if number == step:
            callback.on_evaluate()
        torch.sin(torch.ones(1))
        callback.on_step_end()
    callback.on_train_end()
    assert any("evaluation" in note for note in callback.result.notes) == noted


def test_the_trainer_is_wrapped_only_while_a_callback_exists():
    from transformers import Trainer

    from npuprof_nb.integrations.transformers import ProfilerCallback

    gc.collect()
    assert Trainer.train.__code__.co_name == "train"
    callbacks = [ProfilerCallback()]
    callbacks = [copy.deepcopy(callbacks[0])]
    assert Trainer.train.__wrapped__.__code__.co_name == "train"
    callbacks.clear()
    assert Trainer.train.__code__.co_name == "train"
