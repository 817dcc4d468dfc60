"""Each snippet is read by its own language, and its steps are worked out as the framework's source does.

With these flags, steps 0 to 3 are skipped, 4 and 5 wait, 6 warms up, and 7 to 9 are recorded.
"""

import json
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml

import npuprof_nb
from npuprof_nb.cli import main
from tests.builders import EPOCH_US, kernel_file, write_csv

SCHEDULE = "--skip-first 4 --wait 2 --active 3"
RECORDED = [7, 8, 9]
FOLDER = "my 'runs' \"é数\": #1 $HOME `id` \\n {x}, [y]"


@pytest.fixture
def config(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def printed(flags, folder=FOLDER, status=0):
        assert main(["config", *flags.split(), f"--dir={folder}"]) == status
        return capsys.readouterr()

    return printed


def words_of(snippet):
    script = snippet + 'printf "%s\\n" "${PROFILE_ARGS[@]}"'
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()


def test_mindspeed_llm(config):
    flags = {}
    for word in words_of(config(f"MindSpeed_LLM --level L2 --no-stack --ranks 0,4-5 {SCHEDULE}").out):
        if word.startswith("--"):
            values = flags[word.removeprefix("--profile")] = []
        else:
            values.append(word)
    start, end = int(*flags.pop("-step-start")), int(*flags.pop("-step-end"))
    first = (start - 2) + 1  # It skips start - 2 steps, and warms up for one.
    assert list(range(first, first + end - start)) == RECORDED
    switches = {name: [] for name in ("", "-with-cpu", "-record-shapes", "-with-memory", "-data-simplification")}
    others = {"-ranks": ["0", "4", "5"], "-level": ["level1"], "-export-type": ["text"], "-save-path": [FOLDER]}
    assert flags == switches | others


def test_mindspeed_mm(config):
    out, err = config(f"mindspeed-mm --level L1 --ranks all --metrics ArithmeticUtilization {SCHEDULE}")
    section = json.loads(out)["profile"]
    static = section.pop("static_param")
    assert list(range(static.pop("start_step"), static.pop("end_step"))) == RECORDED
    assert section == {"enable": True, "profile_type": "static", "ranks": [-1], "dynamic_param": {"config_path": ""}}
    on = dict.fromkeys(["with_cpu", "record_shapes", "data_simplification", "analyse_flag"], True)
    off = dict.fromkeys(["with_stack", "with_memory"], False)
    assert static == on | off | {"level": "level1", "save_path": FOLDER, "aic_metrics_type": "ArithmeticUtilization"}
    assert shlex.split(err.splitlines()[-1]) == ["npuprof", "cluster", FOLDER]


def test_mindformers(config):
    keys = yaml.safe_load(config(f"MindFormers {SCHEDULE}").out)
    assert [step - 1 for step in range(keys.pop("profile_start_step"), keys.pop("profile_stop_step") + 1)] == RECORDED
    off = ["init_start_profile", "profile_pipeline", "profile_communication", "profile_memory", "with_stack"]
    others = {"profile_rank_ids": [0], "profiler_level": 0, "profile_output": FOLDER}
    assert keys == dict.fromkeys(off, False) | {"profile": True, "data_simplification": True} | others

    keys = yaml.safe_load(config(f"mindformers-pynative --level L2 --ranks all {SCHEDULE}").out)["profiler"]
    assert [step - 1 for step in range(keys.pop("start_step"), keys.pop("end_step") + 1)] == RECORDED
    on = dict.fromkeys(["enable_profiling", "profile_cpu", "profile_memory", "with_stack"], True)
    assert keys == on | {"profiler_rank": None, "profiler_level": 1, "output_path": FOLDER}


def test_verl(config):
    out = config(f"verl --level L2 --ranks 1,3 --repeat 2 {SCHEDULE}", 'a b\\c\\"d\\').out
    values = dict(word.removeprefix("actor_rollout_ref.actor.profiler.").split("=", 1) for word in words_of(out))
    assert [step - 1 for step in json.loads(values.pop("global_profiler.steps"))] == [*RECORDED, 13, 14, 15]
    assert values == {
        "global_profiler.tool": "npu",
        "global_profiler.profile_continuous_steps": "True",
        "global_profiler.save_path": r'"a b\c\\\"d\\"',
        "enable": "True",
        "all_ranks": "False",
        "ranks": "[1,3]",
        "tool_config.npu.level": "level1",
        "tool_config.npu.contents": "[npu,cpu,shapes,stack,memory]",
        "tool_config.npu.analysis": "True",
        "tool_config.npu.discrete": "False",
    }


def test_tensorflow_without_a_schedule(config, monkeypatch):
    parameters = defaultdict(SimpleNamespace)
    exec(config("rec_sdk").out, {"custom_op": SimpleNamespace(parameter_map=parameters)})
    always = {"output": FOLDER, "training_trace": "on", "fp_point": "", "bp_point": ""}
    assert parameters["profiling_mode"].b is True
    assert json.loads(parameters["profiling_options"].s) == always | {"task_trace": "l0", "task_time": "l0"}

    chosen = SimpleNamespace()
    npu_device = SimpleNamespace(global_options=lambda: SimpleNamespace(profiling_config=chosen))
    monkeypatch.setitem(sys.modules, "npu_device", npu_device)
    exec(config("TF2 --level L1 --metrics Memory --l2-cache").out, {})
    detail = {"task_trace": "l1", "task_time": "l1", "hccl": "on", "aic_metrics": "Memory", "l2": "on"}
    assert (chosen.enable_profiling, json.loads(chosen.profiling_options)) == (True, always | detail)


@pytest.mark.parametrize(("repeat", "windows"), [(1, [RECORDED]), (2, [RECORDED, [13, 14, 15]])])
def test_tensorflow_with_a_schedule(config, monkeypatch, tmp_path, repeat, windows):
    steps, recorded = [], []

    @contextmanager
    def profiler(**arguments):
        assert arguments == {"level": "L1", "aic_metrics": "PipeUtilization", "output_path": FOLDER}
        first = len(steps)
        yield
        recorded.append(list(range(first, len(steps))))

    monkeypatch.setitem(sys.modules, "npu_bridge", SimpleNamespace())
    monkeypatch.setitem(
        sys.modules, "npu_bridge.npu_init", SimpleNamespace(profiler=SimpleNamespace(Profiler=profiler))
    )
    snippet = config(f"tensorflow --level L1 --repeat {repeat} {SCHEDULE}").out
    exec(snippet, {"sess": SimpleNamespace(run=steps.append), "train_op": None})
    assert recorded == windows
    assert (tmp_path / FOLDER).is_dir()


def test_what_cannot_be_honoured_is_refused_or_noted(config):
    refused = {
        "mindspeed-llm --repeat 2": "one window",
        "verl --repeat 0": "number of windows",
        "tensorflow --repeat 0": "number of windows",
        "tf2 --repeat 0": "--repeat 0 cannot apply",
        "verl --active 5000": "at most 1000",
        "mindformers --level L1 --metrics Memory": "It has PipeUtilization.",
        "tensorflow --level L1 --metrics MemoryAccess --active 1": "cannot record",
        "mindspeed-llm --export both": "one kind",
        "verl --backend cuda": "Ascend",
        "mindformer": "Did you mean mindformers?",
    }
    for flags, reason in refused.items():
        out, err = config(flags, status=2)
        assert (out, reason in err) == ("", True), flags
    assert "control characters" in config("mindformers", "a\nb: c", status=2).err
    assert "reference" in config("verl", "${a}", status=2).err
    noted = {
        "tensorflow2 --active 3": "the schedule is left out",
        "tensorflow --ranks 1": "every process",
        "tensorflow --level L2": "call stacks, nor memory",
        "mindspeed-llm --warmup 3": "for 1 step, not 3",
        "mindspeed-llm --active 3": "no step ids",
        "mindformers-pynative --active 3": "no step ids",
        "mindspeed-mm": "--skip-first 5 --active 3",
        "mindformers --no-host": "always records the host",
        "verl --modules --name a --no-data-simplification": "--name, --modules, --no-data-simplification",
    }
    for flags, note in noted.items():
        assert note in config(flags).err, flags
    assert config("mindspeed-llm --level L1 --active 2", "-runs").err.count("Note:") == 1


def test_the_list_and_json(config):
    names = [line.split()[0] for line in config("").out.splitlines()]
    assert list(json.loads(config("--json").out)["frameworks"]) == names
    assert {"tensorflow", "mindspeed-llm", "mindspeed-mm", "mindformers", "verl", "rec-sdk"} <= set(names)
    for name in names:
        assert json.loads(config(f"{name} --json").out)["text"] + "\n" == config(name).out


@pytest.mark.parametrize(
    ("framework", "capture"),
    [
        ("mindspeed-llm", "host_1{0}_20260101000000000_ascend_pt"),
        ("mindformers", "profile/rank_{0}/host_1{0}_20260101000000000_ascend_ms"),
        ("verl", "train/host_1{0}_20260101000000000_ascend_pt"),
    ],
)
def test_the_last_line_opens_the_frameworks_folders(config, capsys, tmp_path, framework, capture):
    for rank, ranks, expected in [(0, "0", "700.0 us"), (1, "0,1", "2 ranks")]:
        folder = tmp_path / FOLDER / capture.format(rank)
        kernel_file(folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", [(1, "MatMul", 0, 700)])
        (folder / f"profiler_info_{rank}.json").write_text("{}")
        _, *command = shlex.split(config(f"{framework} --ranks {ranks}").out.splitlines()[-1].removeprefix("#"))
        assert main(command) == 0
        assert expected in capsys.readouterr().out


def test_tensorflows_raw_folder_says_how_to_export_it_and_then_loads(tmp_path):
    capture = tmp_path / "PROF_000001_20260101000000000_ABCDEFGHIJKLMNOP"
    (capture / "device_0/data").mkdir(parents=True)
    with pytest.raises(npuprof_nb.ReadError, match="msprof --export=on"):
        npuprof_nb.load(tmp_path)
    header = ["Device_id", "Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"]
    rows = [[0, "aicpu_getnext_IteratorGetNext", "GetNext", "AI_CPU", EPOCH_US, 300]]
    write_csv(capture / "mindstudio_profiler_output/op_summary_1.csv", [header, *rows])
    assert npuprof_nb.load(tmp_path).advise()["rule"].tolist() == ["get_next"]
    shutil.copytree(capture, capture.with_name("PROF_000002_20260101000000000_ABCDEFGHIJKLMNOP"))
    assert [note.code for note in npuprof_nb.load_cluster(tmp_path).notes][:1] == ["ranks_numbered"]
