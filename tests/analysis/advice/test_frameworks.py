"""The framework that ran is told, and gets its own remedies."""

import pytest

import npuprof_nb
from npuprof_nb.analysis.advice import frameworks
from tests.analysis.advice.test_advice import busy, slow_host
from tests.analysis.scenes import Scene


def actions(scene):
    return scene.profile().advise().set_index("rule")["action"]


@pytest.mark.parametrize(
    ("info", "name", "framework"),
    [
        ({"versions": {"mindspore": "2.10.0"}}, "GetNext", "mindspore"),
        ({"format": "msprof"}, "Default/GetNext-op1", "mindspore"),
        ({"format": "msprof"}, "aicpu_getnext_IteratorGetNext", "tensorflow"),
        ({"format": "msprof"}, "gradients/dense/MatMul_grad/MatMul", "tensorflow"),
        ({"format": "msprof"}, "aclnnMm_MatMulCommon_MatMulV2", "unknown"),
        ({"format": "msprof", "versions": {"torch": "2.13.0"}}, "GetNext", "pytorch"),
        ({"format": "ascend-text"}, "aclnnMm_MatMulCommon_MatMulV2", "pytorch"),
    ],
)
def test_the_framework_is_told(info, name, framework):
    assert frameworks.framework_of(Scene(**info).run(name).profile()._results.analyses()) == framework


def test_a_real_msprof_export_of_mindspore_gets_its_remedies(real):
    analyses = npuprof_nb.load(real / "ascend/mindspore-2023")._results.analyses()
    assert frameworks.framework_of(analyses) == "mindspore"


def test_waiting_in_get_next_is_no_slow_kernel_and_counts_only_where_nothing_else_runs():
    scene = busy(format="msprof")
    scene.now -= 500
    scene.run("GetNext", 2000, core="AI_CPU", name="aicpu_getnext_IteratorGetNext", stream=2)
    findings = scene.run("table/GetNext/EmbeddingUpdateByAddress", 100).profile().advise().set_index("rule")
    assert findings["at_stake_us"].to_dict() == {"get_next": 1500}
    assert "num_parallel_calls" in findings["action"]["get_next"]


def test_trainers_get_their_own_switches():
    norm = "Pows ReduceMean Adds Rsqrt Mul"
    layout = {"distributed_args": {"tensor_model_parallel_size": 1, "context_parallel_size": 1}}
    assert "--use-fused-rmsnorm" in actions(Scene(metadata=layout).run(norm))["rms_norm"]
    assert "npu_patch.py" in actions(Scene().host("actor_update", 9000, 3000, "range").run(norm))["rms_norm"]
    in_mindspore = Scene(metadata=layout, versions={"mindspore": "2.10.0"}).run(norm)
    assert actions(in_mindspore)["rms_norm"] == "Use mindspore.ops.rms_norm."


def test_the_task_queue_and_graphs_are_said_to_exclude_each_other_and_an_unknown_python_is_not_blamed():
    findings = slow_host("3.11.2").profile().advise()
    action = findings.set_index("rule")["action"]
    assert "NPUGraph" in action["idle_device"]
    assert "TASK_QUEUE_ENABLE=2 and NPUGraph exclude each other" in action["host_settings"]
    assert "python_build" in findings.attrs["not_checked"]
    assert busy(versions={"python": "3.11.7 (no LTO, no PGO)"}).profile().advise().empty


@pytest.mark.parametrize("short_gaps", [1, 40])
def test_the_interpreter_is_not_blamed_for_a_pause(short_gaps):
    scene = busy(versions={"python": "3.11.7 (no LTO, no PGO)"}).run("Add " * short_gaps, 5, gap=20)
    rules = set(actions(scene.run("Add", 5, gap=100_000)).index)
    assert ("idle_device" in rules, "python_build" in rules) == (True, False)
