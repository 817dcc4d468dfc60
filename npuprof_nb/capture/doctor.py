"""Checks, before a long run, that a capture would work. Whatever touches the device runs in a subprocess."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from npuprof_nb.errors import OptionError
from npuprof_nb.model.options import DEFAULT_DIR
from npuprof_nb.views.pages.checks import Check, Checkup

_NEEDED_BYTES = 10 * 10**9
_TIMEOUT_S = 180
_SET_ENV = (
    "Source CANN's set_env.sh (often /usr/local/Ascend/ascend-toolkit/set_env.sh), then start Python or Jupyter again."
)
_PROBE = """
import sys, torch
if sys.argv[1].startswith("npu"):
    import torch_npu
device = torch.device(sys.argv[1])
x = torch.ones(64, 64).to(device)
assert x.cpu().sum() == 64 * 64, "a tensor came back from the device changed"
print("TENSOR", flush=True)
import npuprof_nb
with npuprof_nb.record(dir=sys.argv[2], backend=device.type, ranks="all") as prof:
    for _ in range(3):
        x @ x
print("KERNELS", len(prof.result.kernels))
"""
# For each variable: the values that skew timings, and how.
_SKEWING = {
    "ASCEND_LAUNCH_BLOCKING": ({"1"}, "makes the host wait for every kernel"),
    "CUDA_LAUNCH_BLOCKING": ({"1"}, "makes the host wait for every kernel"),
    "ASCEND_GLOBAL_LOG_LEVEL": ({"0", "1"}, "logs so much that it slows the host"),
    "ASCEND_SLOG_PRINT_TO_STDOUT": ({"1"}, "prints CANN's log, which slows the host"),
    "TASK_QUEUE_ENABLE": ({"0"}, "turns the task queue off (torch_npu sets that in notebooks; %npu_run does not)"),
}


def examine(device: str, folder: str | os.PathLike[str] | None) -> Checkup:
    if not re.fullmatch(r"(npu|cuda)(:\d+)?|cpu", device):
        raise OptionError(f"--device must be like npu:0, cuda:0 or cpu, not {device!r}.")
    on_npu = device.startswith("npu")
    place = Path(folder or DEFAULT_DIR).expanduser().resolve()
    existing = next(path for path in (place, *place.parents) if os.path.lexists(path))
    checks = [*([_cann(), _npu_smi(), _msprof()] if on_npu else []), _packages(on_npu), _variables(on_npu)]
    checks += [_disk(existing), _folder(place, existing, on_npu)]
    failed = {check.name for check in checks if check.status == "failed"}
    return Checkup(device, [*checks, *_on_device(device, existing, failed)])


def _cann() -> Check:
    home = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    if not home or not Path(home).is_dir():
        return Check(
            "CANN",
            "failed",
            "ASCEND_HOME_PATH names no folder",
            f"Install the CANN toolkit if it is absent. {_SET_ENV}",
        )
    libraries = (Path(entry, "libascendcl.so") for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    if not os.environ.get("ASCEND_OPP_PATH") or not any(map(Path.exists, libraries)):
        return Check(
            "CANN", "failed", "ASCEND_OPP_PATH is unset, or libascendcl.so is not on LD_LIBRARY_PATH", _SET_ENV
        )
    return Check("CANN", "ok", home)


def _run(*command: str) -> tuple[bool, list[str], str]:
    """Whether it succeeded, what it printed, and the line that best says why not."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        return False, (error.stdout or b"").decode(errors="replace").splitlines(), f"no answer in {_TIMEOUT_S} s"
    except OSError as error:
        return False, [], str(error)
    lines = (done.stdout + done.stderr).strip().splitlines()
    errors = [line for line in lines if re.match(r"[\w.]+Error: ", line)] or lines or [f"exit status {done.returncode}"]
    return done.returncode == 0, done.stdout.splitlines(), errors[-1][:400]


def _npu_smi() -> Check:
    remedy = (
        "Install the Ascend driver. In a container, mount npu-smi, the driver's folder and the /dev/davinci* devices."
    )
    if not shutil.which("npu-smi"):
        return Check("npu-smi", "failed", "not on PATH", remedy)
    works, _, why = _run("npu-smi", "info")
    return Check("npu-smi", "ok", "npu-smi info answers") if works else Check("npu-smi", "failed", why, remedy)


def _msprof() -> Check:
    found = shutil.which("msprof")
    return (
        Check("msprof", "ok", found)
        if found
        else Check("msprof", "failed", "not on PATH, so captures cannot be parsed", _SET_ENV)
    )


def _packages(on_npu: bool) -> Check:
    versions = {}
    for name in ("torch", "torch_npu") if on_npu else ("torch",):
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            return Check(
                "packages", "failed", f"{name} is not installed", f"Install {name}. Loading profiles works without it."
            )
    found = ", ".join(f"{name} {version}" for name, version in versions.items())
    if len({tuple(re.findall(r"\d+", version)[:2]) for version in versions.values()}) > 1:
        return Check(
            "packages", "failed", f"{found} do not match", "Install the torch_npu whose version begins like torch's."
        )
    return Check("packages", "ok", found)


def _variables(on_npu: bool) -> Check:
    if on_npu and (name := next(filter(os.environ.get, ("PROFILING_MODE", "PROFILER_SAMPLECONFIG")), None)):
        return Check("variables", "failed", f"{name} turns torch_npu's profiler off", "Unset it, and restart Python.")
    skewing = [
        f"{name}={os.environ[name]} {how}" for name, (values, how) in _SKEWING.items() if os.environ.get(name) in values
    ]
    if skewing:
        return Check("variables", "warning", "; ".join(skewing), "For true timings, start the program without that.")
    return Check("variables", "ok", "none skews timings")


def _disk(existing: Path) -> Check:
    try:
        free = shutil.disk_usage(existing).free
    except OSError as error:
        return Check("disk", "failed", str(error), "Choose another --dir.")
    if free < _NEEDED_BYTES:
        return Check("disk", "failed", f"{free / 1e9:.1f} GB free", "Free 10 GB, or choose a --dir on a larger disk.")
    return Check("disk", "ok", f"{free / 1e9:,.0f} GB free")


def _folder(place: Path, existing: Path, on_npu: bool) -> Check:
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        return Check("folder", "failed", f"{place} cannot be written: {error.strerror}", "Choose another --dir.")
    if on_npu and not re.fullmatch(r"[-./_~\s0-9a-zA-Z\u4e00-\u9fa5]+", str(place)):
        return Check(
            "folder", "warning", f"older torch_npu refuses the characters in {place}", "Choose a plainer --dir."
        )
    return Check("folder", "ok", str(place))


def _on_device(device: str, existing: Path, failed: set[str]) -> Iterator[Check]:
    if blocking := sorted(failed & {"CANN", "packages"}):
        for name in ("tensor", "trial capture"):
            yield Check(name, "skipped", f"needs {' and '.join(blocking)}")
        return
    with tempfile.TemporaryDirectory(prefix="npuprof-trial-", dir=None if "folder" in failed else existing) as scratch:
        _, printed, why = _run(sys.executable, "-c", _PROBE, device, scratch)
    if "TENSOR" not in printed:
        yield Check(
            "tensor", "failed", why, f"Check that {device} exists, is visible to this process and has free memory."
        )
        yield Check("trial capture", "skipped", "needs a tensor on the device")
        return
    yield Check("tensor", "ok", f"went to {device} and back")
    if counts := [line.split()[1] for line in printed if line.startswith("KERNELS ")]:
        yield Check("trial capture", "ok", f"{counts[0]} kernels")
    else:
        yield Check(
            "trial capture", "failed", why, "Mend the failed rows above, and stop any other profiler on this device."
        )
