"""An older wheel's real profiler package over a fake native layer, since its binaries need an older torch.

OLD_WHEEL names the folder in which the wheel is unpacked. No host operators are recorded, so there are no step ids.
"""

import enum
import importlib
import json
import os
import runpy
import sys
import time
import types
from pathlib import Path

import torch

_root = Path(os.environ["OLD_WHEEL"]) / "torch_npu"
__path__ = [str(_root)]
__version__ = runpy.run_path(str(_root / "version.py"))["__version__"]

Activity = enum.Enum("ProfilerActivity", "CPU NPU")
_state = {}


def _module(name, path=None, **attributes):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(attributes)
    if path:
        module.__path__ = [str(path)]
    parent, _, leaf = name.rpartition(".")
    setattr(sys.modules[parent], leaf, module)
    return module


def _returning(value=None):
    return lambda *_, **__: value


def _stamp(file):
    clocks = {"collectionTimeBegin": str(time.time_ns() // 1000), "clockMonotonicRaw": str(time.monotonic_ns())}
    (_state["device_data"] / "host" / file).write_text(json.dumps(clocks))


def _init(path, _activities):
    _state.update(path=Path(path), device_data=Path(path) / "PROF_000001_1_STANDIN")


def _start(_config, activities):
    if Activity.CPU in activities:
        (_state["path"] / "FRAMEWORK").mkdir(exist_ok=True)
    for folder in ("host", "device_0"):
        (_state["device_data"] / folder).mkdir(parents=True)
    _stamp("start_info")


class Stream:
    stream_id = device_index = device_type = 0


class Event:
    record = wait = query = elapsed_time = synchronize = _returning()


_module("torch_npu._C", _root / "none", _mark=_returning(), _npu_getLocalDevice=_returning(0))
_module(
    "torch_npu._C._profiler",
    ProfilerActivity=Activity,
    _supported_npu_activities=lambda: set(Activity),
    _init_profiler=_init,
    _start_profiler=_start,
    _stop_profiler=lambda: _stamp("end_info"),
    _get_syscnt_enable=_returning(False),
    _get_freq=_returning(100),
    _get_syscnt=_returning(0),
    _get_monotonic=time.monotonic_ns,
    _get_host_uid=_returning("0"),
    **dict.fromkeys(
        ("NpuProfilerConfig", "_ExperimentalConfig", "_warmup_profiler", "_finalize_profiler"), _returning()
    ),
    **dict.fromkeys(("_enable_profiler_in_child_thread", "_disable_profiler_in_child_thread"), _returning()),
)
_module(
    "torch_npu._C._mstx",
    **dict.fromkeys(("_mark", "_mark_on_host", "_range_start", "_range_start_on_host", "_range_end"), _returning(1)),
)
_module("torch_npu.utils", _root / "utils", _should_print_warning=_returning(True))
_module("torch_npu.utils.utils", _print_error_log=print, _is_interactive_command_line=lambda: hasattr(sys, "ps1"))
torch.npu = _module(
    "torch_npu.npu",
    _root / "npu",
    _lazy_init=_returning(),
    synchronize=_returning(),
    is_available=_returning(True),
    is_initialized=_returning(False),
    current_stream=Stream,
    Event=Event,
)
_module("torch_npu.npu.streams", Stream=Stream)
importlib.import_module("torch_npu.utils.collect_env").get_torch_npu_install_path = _returning(str(_root.parent))
torch.npu.mstx = importlib.import_module("torch_npu.npu.mstx").mstx
importlib.import_module("torch_npu.profiler")
