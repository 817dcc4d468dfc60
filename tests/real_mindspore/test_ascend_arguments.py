"""What the kit would ask of MindSpore on Ascend, as the real package understands it. No NPU takes part."""

import inspect
import json
import shutil

import mindspore as ms
import pytest
from mindspore.profiler.common.profiler_info import ProfilerInfo

from npuprof_nb.capture import parsing
from npuprof_nb.capture.backends.mindspore import ascend_arguments
from npuprof_nb.capture.backends.mindspore_profiler import MindSporeProfiler
from npuprof_nb.model.options import METRICS, CaptureOptions
from npuprof_nb.readers.formats.ascend.profiler_info import read_info
from tests.real_mindspore.make_sample import SAMPLES

# MindSpore warns, and falls back on a default, where it dislikes an argument.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def understood(folder, **options):
    """The parameters that MindSpore would store in profiler_info.json."""
    checked = CaptureOptions(**options)
    profiler = MindSporeProfiler(checked.schedule, folder, [], ascend_arguments(checked))
    with profiler._own_settings():
        parameters = profiler._context.original_params
    return parameters | {name: sorted(parameters[name]) for name in ("activities", "export_type")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"activities": ["NPU"], "profiler_level": "Level0", "aic_metrics": "None", "is_set_schedule": True}),
        ({"level": "L1"}, {"activities": ["CPU", "NPU"], "aic_metrics": "PipeUtilization", "record_shapes": True}),
        ({"level": "L2"}, {"profiler_level": "Level1", "with_stack": True, "profile_memory": True}),
        ({"export": "both", "l2_cache": True}, {"export_type": ["db", "text"], "l2_cache": True}),
        ({"export": "db", "data_simplification": False}, {"export_type": ["db"], "data_simplification": False}),
        *(({"profiler_level": "Level2", "metrics": name}, {"aic_metrics": name}) for name in METRICS),
    ],
)
def test_mindspore_keeps_each_argument(tmp_path, options, expected):
    parameters = understood(tmp_path, **options)
    assert {name: parameters[name] for name in expected} == expected
    assert parameters["output_path"] == str(tmp_path)


def test_the_other_calls_fit_their_signatures():
    inspect.signature(ms.runtime.synchronize).bind()
    inspect.signature(ms.hal.get_device_name).bind(ms.get_current_device().device_id)


def test_mindspores_parser_takes_the_kits_call_and_the_kit_reads_its_info(tmp_path):
    """With the host's activity alone, the parser needs no CANN."""
    capture = tmp_path / "worker_1_2_ascend_ms"
    shutil.copytree(SAMPLES / "eager_ascend_ms/FRAMEWORK", capture / "FRAMEWORK")
    for path in (capture, *capture.rglob("*")):
        path.chmod(0o700)  # MindSpore refuses what others may write to.
    info = ProfilerInfo()
    info.profiler_parameters = understood(tmp_path, level="L1") | {"activities": ["CPU"]}
    info.ms_profiler_info = {"rank_id": "0", "device_id": "0"}
    info.save(str(capture), 0)
    assert parsing._run_parser(capture, tmp_path / "log", lambda: None) == 0
    events = json.loads((capture / "ASCEND_PROFILER_OUTPUT/trace_view.json").read_text())
    assert sum(event["name"] == "MatMul" for event in events) == 10
    read = read_info(capture, "ascend-text", capture, pytest.fail)
    assert (read.versions["mindspore"], read.profiler_level, read.rank) == (ms.__version__, "Level1", 0)
