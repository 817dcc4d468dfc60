"""Try the ways of capturing one process here, with a tiny model, and write what happened to npuprof_check.json.

The file holds versions, verdicts and errors, without host names, user names, folders or addresses.
"""

import argparse
import json
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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
SCHEDULE = ["--level", "L1", "--skip-first", "1", "--active", "3"]
TIMEOUT_S = 600


def recorded(model: str, backend: str, level: str, repeat: int = 1, step: str = "manual", **options: Any) -> Profile:
    exec(model, names := dict[str, Any]())
    schedule = Schedule(skip_first=1, active=3 // repeat, repeat=repeat)
    with npuprof_nb.record(level, schedule=schedule, backend=backend, step=step, **options) as prof:
        names["train"](10, prof.step if step == "manual" else lambda: None)
    assert prof.result
    return prof.result


def magic(model: str, backend: str) -> Profile:
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    for cell in (
        model,
        "%load_ext npuprof_nb",
        f"%%npu_profile {' '.join(SCHEDULE)} --backend {backend} -o p\ntrain(8)",
    ):
        shell.run_cell(cell).raise_error()
    return shell.user_ns["p"]


def launched(model: str, *flags: str) -> Profile:
    Path("train.py").write_text(model + "train(8)")
    command = [sys.executable, "-m", "npuprof_nb", "run", *flags, "--dir", "runs", "--", sys.executable, "train.py"]
    subprocess.run(command, check=True)
    return npuprof_nb.load("runs")


def attached(model: str, _: str) -> Profile:
    with subprocess.Popen([sys.executable, "-c", model + JOB]) as job:
        try:
            while job.poll() is None and not Path("started").exists():
                time.sleep(0.2)
            return npuprof_nb.attach("job").capture("L1", steps=3, timeout=120)
        finally:
            Path("stop").touch()


# How to capture, the steps that it must have, and the analyses that must work on it.
CHECKS: dict[str, tuple[Callable[[str, str], Profile], int | None, str]] = {
    "L0": (partial(recorded, level="L0"), 3, "hotspots gaps"),
    "L1": (partial(recorded, level="L1"), 3, "hotspots efficiency advise"),
    "L2": (partial(recorded, level="L2"), 3, "modules peak_memory advise"),
    "repeat": (partial(recorded, level="L1", repeat=3), 3, "hotspots"),
    "optimizer-steps": (partial(recorded, level="L1", step="optimizer"), 3, "hotspots"),
    "module-ranges": (partial(recorded, level="L1", modules=True), 3, "modules"),
    "magic": (magic, 3, "hotspots"),
    "run": (lambda model, backend: launched(model, *SCHEDULE, "--backend", backend), 3, "hotspots"),
    "npu-database": (partial(recorded, level="L1", modules=True, export="db"), 3, "modules"),
    "npu-msprof": (lambda model, _: launched(model, "--tool", "msprof", "--level", "L1"), None, "hotspots"),
    "npu-attach": (attached, 3, "hotspots"),
}


def check(name: str, device: str, backend: str) -> dict[str, Any]:
    capture, steps, analyses = CHECKS[name]
    profile = capture(MODEL.format(device=device), backend)
    assert profile.info.steps == steps, f"{profile.info.steps} steps were recorded, not {steps}"
    for analysis in analyses.split():
        assert len(table := getattr(profile, analysis)()) or analysis == "advise", f"{analysis}() is empty"
        if analysis == "modules":
            assert table["self_us"][table["path"] == "Sequential/Linear"].sum() > 0, "no kernel belongs to a Linear"
    summary = profile.to_dict()
    seen = {column: profile.kernels[column].dropna().unique().tolist() for column in ("step", "window")}
    return (
        {key: summary[key] for key in ("verdict", "kernels", "split", "notes")}
        | {"versions": profile.info.versions}
        | seen
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="npu:0", help="where the model runs: npu:N, cuda:N or cpu")
    parser.add_argument("--backend", help="the profiler, if it is not that of the device")
    parser.add_argument("--only", nargs="+", choices=CHECKS, metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--here", help=argparse.SUPPRESS)
    given = parser.parse_args()
    backend = given.backend or given.device.partition(":")[0]
    if given.here:
        Path("result.json").write_text(json.dumps(check(given.here, given.device, backend)))
        return 0

    command = [sys.executable, "-m", "npuprof_nb", "doctor", "--json", "--device", given.device]
    doctor = subprocess.run(command, capture_output=True, text=True)
    if doctor.returncode:
        print(f"The machine does not look ready. See why with: npuprof doctor --device {given.device}", flush=True)
    libraries = {name: version(name) for name in ("numpy", "pandas", "pyarrow", "ipython")}
    machine = {"python": platform.python_version(), "system": platform.system(), "machine": platform.machine()}
    results: dict[str, Any] = machine | libraries | {"doctor": json.loads(doctor.stdout or "null")}
    failed = 0
    for name in given.only or [name for name in CHECKS if backend == "npu" or not name.startswith("npu-")]:
        command = [sys.executable, str(Path(__file__).resolve()), "--device", given.device, "--backend", backend]
        with tempfile.TemporaryDirectory() as folder:  # And in a process of its own, so that a crash ends only it
            try:
                subprocess.run(
                    [*command, "--here", name], cwd=folder, capture_output=True, check=True, timeout=TIMEOUT_S
                )
                results[name] = {"ok": True} | json.loads(Path(folder, "result.json").read_text())
            except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
                results[name] = {
                    "ok": False,
                    "error": (error.stderr or b"").decode(errors="replace").splitlines()[-25:],
                }
                failed += 1
        print(f"{name:18}{'ok' if results[name]['ok'] else 'FAILED'}", flush=True)
    redact = Redactor([], [json.dumps(results)])

    def redacted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redacted(each) for key, each in value.items()}
        return (
            list(map(redacted, value))
            if isinstance(value, list)
            else redact(value)
            if isinstance(value, str)
            else value
        )

    Path("npuprof_check.json").write_text(json.dumps({"kit": npuprof_nb.__version__} | redacted(results), indent=2))
    print("Wrote npuprof_check.json. Please read it, and attach it to an issue.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
