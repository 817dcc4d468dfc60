"""msprof's command line: it wraps a program, or exports what torch_npu has captured."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import database, recording, text

_ON_OFF = ("on", "off")
_SWITCHES = """
    ai-core aicore-shape aicpu analyze ascendcl clear dvpp-profiling dynamic export hccl instr-profiling l2
    model-execution msproftx parse query runtime-api sys-cpu-profiling sys-hardware-mem sys-interconnection-profiling
    sys-io-profiling sys-pid-profiling sys-profiling task-memory
"""
_WITH_ANY_VALUE = """
    aic-freq application delay duration environment host-sys host-sys-pid host-sys-usage mstx-domain-exclude
    mstx-domain-include output python-path storage-limit sys-devices sys-hardware-mem-freq sys-period
"""
_METRICS = "ArithmeticUtilization PipeUtilization Memory MemoryL0 MemoryUB MemoryAccess ResourceConflictRatio L2Cache"
# The values that each flag takes, or None for any.
FLAGS = {
    **dict.fromkeys(_SWITCHES.split(), _ON_OFF),
    **dict.fromkeys(_WITH_ANY_VALUE.split()),
    "aic-metrics": tuple(_METRICS.split()),
    "aic-mode": ("task-based", "sample-based"),
    "ge-api": ("l0", "l1", "off"),
    "task-time": ("l0", "l1", "l2", *_ON_OFF),
    "type": ("text", "db"),
}
_LONGEST_WAIT_S = 30


def main():
    words = sys.argv[1:]
    if words == ["--help"]:  # torch_npu looks for --type here, to learn whether there is a database export.
        print("\n".join(f"--{name}" for name in sorted(FLAGS)))
        return
    flags, program = _split(words)
    if flags.get("analyze") == "on":
        Path(flags["output"], "analyze").mkdir(exist_ok=True)
    elif flags.get("export") == "on":
        _export_for_torch_npu(Path(flags["output"]), flags.get("type", "text"))
    else:
        _wrap(program or flags.get("application", "").split(), flags)


def _split(words):
    """Return the leading flags by name, and the words that follow them. Exit at a flag that msprof would refuse."""
    flags = {}
    while words and words[0].startswith("--"):
        name, _, value = words[0].removeprefix("--").partition("=")
        if name not in FLAGS or not value or value not in (FLAGS[name] or [value]):
            sys.exit(f"[ERROR] The stand-in msprof does not take {words[0]}")
        flags[name] = value
        words = words[1:]
    return flags, words


def _wrap(program, flags):
    """Run a program and export its capture. As with the real tool, the program's exit status is not passed on."""
    if not program:
        sys.exit("[ERROR] The stand-in msprof was given no program")
    folder = Path(flags.get("output", "."), f"PROF_000001_{time.time_ns() // 10**6}_STANDIN").resolve()
    for part in ("host", "device_0"):
        (folder / part).mkdir(parents=True)
    # From this variable torch_npu learns that msprof is profiling it, and whether ranges are wanted.
    variables = {"PROFILER_SAMPLECONFIG": json.dumps({"msproftx": flags.get("msproftx", "off")})}
    if flags.get("msproftx") == "on":
        variables["STANDIN_RANGES"] = str(folder / recording.RANGES_FILE)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the program.

    recording.stamp(folder, "start_info")
    try:
        status = subprocess.call(program, env=os.environ | variables)
    except OSError as error:
        sys.exit(f"[ERROR] The stand-in msprof cannot start the program: {error}")
    recording.stamp(folder, "end_info")
    if status:
        print("[WARN] The program did not end normally.")
    task_time = flags.get("task-time", "on")
    _export(folder, flags.get("type", "text"), detailed=task_time != "l0", idle=task_time == "off")


def _export_for_torch_npu(folder, export_type):
    settings = json.loads(next(folder.parent.glob("profiler_info*.json")).read_text())["config"]["experimental_config"]
    has_kernels = _export(folder, export_type, detailed=settings["_profiler_level"] != "Level0")
    # torch_npu polls for the text files, or else for the database, and gives up if msprof exits before it has seen
    # them. Once it has, it asks for the analysis.
    is_polled = export_type == "text" or "text" not in settings["_export_type"]
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while is_polled and has_kernels and not (folder / "analyze").exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def _export(folder, export_type, *, detailed, idle=False):
    """Write the text files or the database, and return whether they have kernels."""
    mode, _, pid_file = os.environ.get("STANDIN_MSPROF", "").partition("=")
    if mode == "fail":
        sys.exit("the stand-in was told to fail")
    if mode == "hang":
        Path(pid_file).write_text(str(os.getpid()))
        time.sleep(300)
    recorded = recording.read(folder, detailed=detailed)
    if idle or mode == "idle":
        recorded.kernels.clear()
    if export_type == "db":
        database.write(folder, recorded)
    else:
        text.write(folder, recorded)
    return bool(recorded.kernels)
