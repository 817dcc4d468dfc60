"""Try the ways of capturing one process here, with a tiny model, and write what happened to npuprof_check.json.

The file holds versions, verdicts and errors, without host names, user names, folders or addresses.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import npuprof_nb
from npuprof_nb import Profile, Schedule
from npuprof_nb.readers.redaction import Redactor

MODEL = """
import importlib.util, torch
if importlib.util.find_spec("torch_npu"):
    import torch_npu
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256)).to({device!r})
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
def train(steps, end_step=lambda: None):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(64, 256, device={device!r})).mean().backward()
        optimizer.step()
        end_step()
"""
JOB = """
import os, time
from torch_npu.profiler import dynamic_profile
dynamic_profile.init("job")
open("started", "w").close()
while not os.path.exists("stop"):
    train(1, dynamic_profile.step)
    time.sleep(0.02)
"""
STEPS = 3
LEAK_BYTES = 4_000_000
CAPTURE_FLAGS = ["--level", "L1", "--skip-first", "1", "--active", str(STEPS)]
TIMEOUT_S = 600
QUOTED_ERROR_LINES = 25
# In which a check's process hands its result back.
RESULT_FILE = "result.json"
# tests/npu_standin sets this, where it runs torch_npu without a card.
STANDIN_VARIABLE = "NPU_STANDIN"


def with_record(model: str, backend: str, level: str, repeat: int = 1, step: str = "manual", **options: Any) -> Profile:
    """Capture with `npuprof_nb.record`, in `repeat` windows that share the steps."""
    namespace: dict[str, Any] = {}
    exec(model, namespace)
    train = namespace["train"]
    schedule = Schedule(skip_first=1, active=STEPS // repeat, repeat=repeat)
    with npuprof_nb.record(level, schedule=schedule, backend=backend, step=step, **options) as prof:
        if step == "manual":
            train(10, prof.step)
        else:
            train(10)
    assert prof.result
    return prof.result


def with_snapshot(model: str, backend: str) -> Profile:
    """Capture a loop that leaks and then runs out of memory, with the allocator's history beside the profiler."""
    namespace: dict[str, Any] = {}
    exec(model, namespace)
    torch = namespace["torch"]
    device = next(namespace["model"].parameters()).device
    if device.type != backend:  # As on the stand-in
        device = torch.device(backend, 0)
    kept = []
    schedule = Schedule(skip_first=1, active=STEPS)
    with suppress(RuntimeError), npuprof_nb.record("L1", schedule=schedule, backend=backend, snapshot=True) as prof:
        for _ in range(10):
            namespace["train"](1)
            kept.append(torch.empty(LEAK_BYTES, dtype=torch.uint8, device=device))
            prof.step()
        if backend != "cpu":
            getattr(torch, backend).set_per_process_memory_fraction(0.5, device)
        torch.empty(2**50, dtype=torch.uint8, device=device)
    assert prof.result
    assert "Out of memory" in repr(prof.result), "running out of memory was not recognised"
    assert LEAK_BYTES in prof.result.leaks()["bytes_per_step"].round(-4).tolist(), "the leak was not found"
    return prof.result


def with_magic(model: str, backend: str) -> Profile:
    """Capture with ``%%npu_profile``, in an IPython shell."""
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    profiled_cell = f"%%npu_profile {' '.join(CAPTURE_FLAGS)} --backend {backend} -o p\ntrain(8)"
    for cell in (model, "%load_ext npuprof_nb", profiled_cell):
        shell.run_cell(cell).raise_error()
    return shell.user_ns["p"]


def with_run(model: str, backend: str) -> Profile:
    """Capture an unmodified script with ``npuprof run``."""
    return launch(model, [*CAPTURE_FLAGS, "--backend", backend])


def with_msprof(model: str, _backend: str) -> Profile:
    """Capture an unmodified script with ``npuprof run --tool msprof``."""
    return launch(model, ["--tool", "msprof", "--level", "L1"])


def launch(model: str, flags: list[str]) -> Profile:
    """Write a training script, give it to ``npuprof run`` with these flags, and load the capture."""
    Path("train.py").write_text(model + "train(8)")
    command = [sys.executable, "-m", "npuprof_nb", "run", *flags, "--dir", "runs", "--", sys.executable, "train.py"]
    subprocess.run(command, check=True)
    return npuprof_nb.load("runs")


def with_attach(model: str, _backend: str) -> Profile:
    """Start a job that uses torch_npu's dynamic_profile, and capture from it with `npuprof_nb.attach`."""
    with subprocess.Popen([sys.executable, "-c", model + JOB]) as job:
        try:
            while job.poll() is None and not Path("started").exists():
                time.sleep(0.2)
            return npuprof_nb.attach(Path("job")).capture("L1", steps=STEPS, timeout=120)
        finally:
            Path("stop").touch()


@dataclass(frozen=True)
class Check:
    """A way to capture, the analyses that must work on its profile, and the steps that this must have.

    `capture` takes the model's code and the backend's name.
    """

    capture: Callable[[str, str], Profile]
    analyses: list[str]
    steps: int | None = STEPS


# Those whose names begin with "npu-" run by default only on an NPU.
CHECKS = {
    "L0": Check(partial(with_record, level="L0"), ["hotspots", "gaps"]),
    "L1": Check(partial(with_record, level="L1"), ["hotspots", "efficiency", "advise"]),
    "L2": Check(partial(with_record, level="L2"), ["modules", "peak_memory", "advise"]),
    "repeat": Check(partial(with_record, level="L1", repeat=3), ["hotspots"]),
    "optimizer-steps": Check(partial(with_record, level="L1", step="optimizer"), ["hotspots"]),
    "module-ranges": Check(partial(with_record, level="L1", modules=True), ["modules"]),
    "snapshot": Check(with_snapshot, ["peak_memory"]),
    "magic": Check(with_magic, ["hotspots"]),
    "run": Check(with_run, ["hotspots"]),
    "npu-database": Check(partial(with_record, level="L1", modules=True, export="db"), ["modules"]),
    "npu-msprof": Check(with_msprof, ["hotspots"], steps=None),
    "npu-attach": Check(with_attach, ["hotspots"]),
}


def run_here(check: Check, device: str, backend: str) -> dict[str, Any]:
    """Run a check in this process, and return what its profile shows. Raise if the check fails."""
    profile = check.capture(MODEL.format(device=device), backend)
    assert profile.info.steps == check.steps, f"{profile.info.steps} steps were recorded, not {check.steps}"
    for analysis in check.analyses:
        table = getattr(profile, analysis)()
        if analysis != "advise":  # A healthy model has no findings.
            assert len(table), f"{analysis}() is empty"
        if analysis == "modules":
            linear = table[table["path"] == "Sequential/Linear"]
            assert linear["self_us"].sum() > 0, "no kernel belongs to a Linear"
    summary = profile.to_dict()
    result = {key: summary[key] for key in ("verdict", "kernels", "split", "notes")}
    result["versions"] = profile.info.versions
    for column in ("step", "window"):
        result[column] = profile.kernels[column].dropna().unique().tolist()
    return result


def run_apart(name: str, device: str, backend: str) -> dict[str, Any]:
    """Run a check in a folder and a process of its own, so that a crash ends only it. Return its result or error."""
    command = [sys.executable, str(Path(__file__).resolve()), "--device", device, "--backend", backend, "--here", name]
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=TIMEOUT_S)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            lines = (error.stderr or b"").decode(errors="replace").splitlines()
            return {"ok": False, "error": lines[-QUOTED_ERROR_LINES:]}
        return {"ok": True} | json.loads(Path(folder, RESULT_FILE).read_text())


def describe_machine(device: str) -> dict[str, Any]:
    """Return the platform, the libraries' versions and the doctor's report. Warn if the doctor finds a fault."""
    command = [sys.executable, "-m", "npuprof_nb", "doctor", "--json", "--device", device]
    doctor = subprocess.run(command, capture_output=True, text=True)
    if doctor.returncode:
        print(f"The machine does not look ready. See why with: npuprof doctor --device {device}", flush=True)
    machine = {"python": platform.python_version(), "system": platform.system(), "machine": platform.machine()}
    libraries = {name: version(name) for name in ("numpy", "pandas", "pyarrow", "ipython")}
    return machine | libraries | {"doctor": json.loads(doctor.stdout or "null")}


def default_checks(backend: str) -> list[str]:
    """Return the names of all checks that can run with this backend."""
    if backend == "npu":
        return list(CHECKS)
    return [name for name in CHECKS if not name.startswith("npu-")]


def redacted(value: Any, redact: Redactor) -> Any:
    """Return JSON data with every text in it redacted, except for the keys."""
    if isinstance(value, dict):
        return {key: redacted(inner, redact) for key, inner in value.items()}
    if isinstance(value, list):
        return [redacted(inner, redact) for inner in value]
    if isinstance(value, str):
        return redact(value)
    return value


def parse_arguments() -> argparse.Namespace:
    """Return the command line. The hidden --here is for the process in which one check runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="npu:0", help="where the model runs: npu:N, cuda:N or cpu")
    parser.add_argument("--backend", help="the profiler, if it is not that of the device")
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--here", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    """Run the checks and write their file. Return 1 if any failed, and else 0."""
    arguments = parse_arguments()
    device = arguments.device
    backend = arguments.backend or device.partition(":")[0]
    if arguments.here:
        Path(RESULT_FILE).write_text(json.dumps(run_here(CHECKS[arguments.here], device, backend)))
        return 0

    results = describe_machine(device)
    status = 0
    for name in arguments.only or default_checks(backend):
        results[name] = run_apart(name, device, backend)
        if results[name]["ok"]:
            print(f"{name:18}ok", flush=True)
        else:
            print(f"{name:18}FAILED", flush=True)
            status = 1

    redact = Redactor([], [json.dumps(results)])
    is_standin = STANDIN_VARIABLE in os.environ
    setting = {"kit": npuprof_nb.__version__, "standin": is_standin, "device": device, "backend": backend}
    content = setting | redacted(results, redact)
    Path("npuprof_check.json").write_text(json.dumps(content, indent=2))
    if is_standin:
        print("Wrote npuprof_check.json. This was the stand-in: no card ran anything, and all kernels are invented.")
    else:
        print("Wrote npuprof_check.json. Please read it, and attach it to an issue.")
    return status


if __name__ == "__main__":
    sys.exit(main())
