"""The callbacks that watch, with the real frameworks training a tiny model on the CPU."""

import importlib
import pickle
from types import SimpleNamespace

import pytest
import torch

import npuprof_nb
from npuprof_nb import OptionError
from npuprof_nb.live.gauges.loop import LoopGauges
from npuprof_nb.live.watcher import Watcher
from tests.watch_logs import CHECKPOINT, EVALUATION

# Twelve batches make six steps. An evaluation follows every second step, and a checkpoint every third.
BATCHES = torch.ones(12, 4)


class Model(torch.nn.Linear):
    batches_until_failure = -1

    def forward(self, x):
        self.batches_until_failure -= self.training
        if self.training and self.batches_until_failure == 0:
            raise ZeroDivisionError
        return {"loss": super().forward(x).sum()}


def with_lightning(package, model, folder):
    from npuprof_nb.integrations.lightning import WatchCallback

    lightning = importlib.import_module(package)

    class Module(lightning.LightningModule):
        def training_step(self, batch, _):
            return self.model(batch)

        def validation_step(self, batch, _):
            self.model(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit():
        module = Module()
        module.model = model
        saving = lightning.callbacks.ModelCheckpoint(folder / "out", every_n_train_steps=3)
        quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
        plan = {"max_epochs": 1, "accumulate_grad_batches": 2, "val_check_interval": 4}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=[callback, saving], **plan, **quiet)
        trainer.fit(module, torch.utils.data.DataLoader(BATCHES), torch.utils.data.DataLoader(BATCHES[:1]))

    callback = WatchCallback(folder / "logs")
    return callback, fit


def with_transformers(model, folder):
    import transformers

    from npuprof_nb.integrations.transformers import WatchCallback

    plan = {"num_train_epochs": 1, "per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    pauses = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 3}
    arguments = transformers.TrainingArguments(folder / "out", use_cpu=True, report_to=[], **plan, **pauses)
    data = [{"x": batch} for batch in BATCHES]
    callback = WatchCallback(folder / "logs")
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:1], callbacks=[callback])
    return callback, trainer.train


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning", "transformers"])
def prepare(request, tmp_path):
    if request.param == "transformers":
        return lambda model: with_transformers(model, tmp_path)
    return lambda model: with_lightning(request.param, model, tmp_path)


def marked(watch, mark):
    (log,) = watch._now().run.ranks
    return [step for step, marks in enumerate(log.columns["marks"]) if marks & mark]


def test_optimizer_steps_are_the_steps_and_a_pause_falls_in_the_next(prepare, tmp_path, monkeypatch):
    # So that only the callback marks steps, and not the watcher's own patches of torch
    monkeypatch.setattr(LoopGauges, "_marking", lambda _, mark, function: lambda *a, **k: function(*a, **k))
    callback, train = prepare(Model(4, 1))
    assert callback.result is None
    train()
    watch = callback.result
    assert (watch.state, watch.steps["step"].tolist()) == ("finished", [0, 1, 2, 3, 4, 5])
    assert (marked(watch, EVALUATION), marked(watch, CHECKPOINT)) == ([2, 4], [3])
    assert watch.steps["tokens_per_s"].isna().all()
    assert len(npuprof_nb.load_watch(tmp_path / "logs").steps) == 6
    callback.log = callback.log_dict = None  # Lightning has set them to methods of the local class.
    assert pickle.loads(pickle.dumps(callback)).result is None


def test_a_failure_ends_the_watch_and_the_next_run_has_a_new_one(prepare):
    model = Model(4, 1)
    model.batches_until_failure = 5
    callback, train = prepare(model)
    with pytest.raises(ZeroDivisionError):
        train()
    assert Watcher.running is None
    failed = callback.result
    assert (failed.state, failed.to_dict()["error"], len(failed.steps)) == ("failed", "ZeroDivisionError", 2)
    train()
    assert (callback.result.state, len(callback.result.steps), len(failed.steps)) == ("finished", 6, 2)


def test_a_step_is_marked_before_the_trainer_evaluates_and_a_retry_starts_anew(tmp_path):
    from npuprof_nb.integrations.transformers import WatchCallback

    callback = WatchCallback(tmp_path, tokens_per_step=8)
    callback.on_train_begin(None, SimpleNamespace(global_step=0), None)
    first_try = callback.result
    callback.on_train_begin(None, SimpleNamespace(global_step=120), None)
    for is_due in (True, False, False):
        callback.on_step_end(None, None, SimpleNamespace(should_evaluate=is_due, should_save=False))
    callback.on_train_end()
    assert (first_try.state, marked(callback.result, EVALUATION)) == ("failed", [1])
    assert callback.result.steps["tokens_per_s"].notna().all()
    assert (first_try.notes, "Add 120 to a step" in callback.result.notes[0]) == ([], True)
    with pytest.raises(OptionError, match="tokens_per_step"):
        WatchCallback(tokens_per_step=0)
