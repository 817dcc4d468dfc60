"""Checks, before a long run, that a capture would work. Whatever touches the device runs in a subprocess."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from npuprof_nb.capture.backends import backend_of_device, device_examples
from npuprof_nb.capture.profiler_log import LONGEST_QUOTED_LINE
from npuprof_nb.capture.python_build import this_python
from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable, with_and
from npuprof_nb.model.options import DEFAULT_DIR
from npuprof_nb.model.plain_paths import is_plain_path
from npuprof_nb.model.python_build import REMEDY
from npuprof_nb.support.stages import stage
from npuprof_nb.views.pages.checks import Check, Checkup

_NEEDED_BYTES = 10 * 10**9
_TIMEOUT_S = 180
_SET_ENV = translatable(
    "Source CANN's set_env.sh (often /usr/local/Ascend/ascend-toolkit/set_env.sh), then start Python or Jupyter again."
)
# Its arguments are the device, a folder for the capture, and the packages to import.
_TRIAL_SCRIPT = """
import importlib, sys, torch
for package in sys.argv[3:]:
    importlib.import_module(package)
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
# Either of these turns torch_npu's profiler off.
_DISABLING = ("PROFILING_MODE", "PROFILER_SAMPLECONFIG")
# For each variable: the values that skew timings, and how.
_SKEWING = {
    "ASCEND_LAUNCH_BLOCKING": ({"1"}, translatable("{setting} makes the host wait for every kernel")),
    "CUDA_LAUNCH_BLOCKING": ({"1"}, translatable("{setting} makes the host wait for every kernel")),
    "ASCEND_GLOBAL_LOG_LEVEL": ({"0", "1"}, translatable("{setting} logs so much that it slows the host")),
    "ASCEND_SLOG_PRINT_TO_STDOUT": ({"1"}, translatable("{setting} prints CANN's log, which slows the host")),
    "TASK_QUEUE_ENABLE": (
        {"0"},
        translatable("{setting} turns the task queue off (torch_npu sets that in notebooks; %npu_run does not)"),
    ),
}


def examine(device: str, folder: str | os.PathLike[str] | None) -> Checkup:
    """Return the checks of whether a capture on this device, into this folder or the default one, would work."""
    backend = backend_of_device(device)
    if backend is None:
        raise OptionError(f"--device must be like {device_examples('0')}, not {device!r}.")
    runs_on_cann = backend.traits.runs_on_cann
    packages = ["torch"]
    if backend.torch_extension:
        packages.append(backend.torch_extension)
    target = Path(folder or DEFAULT_DIR).expanduser().resolve()
    # The checks do not create the target, so they try the nearest folder above it that is there.
    existing = next(path for path in (target, *target.parents) if os.path.lexists(path))

    checks = []
    if runs_on_cann:
        checks += [_check_cann(), _check_npu_smi(), _check_msprof()]
    checks += [
        _check_packages(packages),
        _describe_python(),
        _check_variables(runs_on_cann),
        _check_disk(existing),
        _check_folder(target, existing, runs_on_cann),
    ]
    failed = {check.name for check in checks if check.status == "failed"}
    checks += _check_on_device(device, packages, existing, failed)
    return Checkup(device, checks)


@dataclass(frozen=True)
class _Outcome:
    """How a command ended: the lines of its stdout, and the line that best says why it failed, if it did."""

    succeeded: bool
    printed: list[str]
    reason: str


def _run(*command: str) -> _Outcome:
    """Run a command. One that cannot start or does not end in time counts as failed."""
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        printed = (error.stdout or b"").decode(errors="replace")
        reason = tr("no answer in {seconds} s", seconds=_TIMEOUT_S)
        return _Outcome(succeeded=False, printed=printed.splitlines(), reason=reason)
    except OSError as error:
        return _Outcome(succeeded=False, printed=[], reason=str(error))
    return _Outcome(succeeded=process.returncode == 0, printed=process.stdout.splitlines(), reason=_reason(process))


def _reason(process: subprocess.CompletedProcess[str]) -> str:
    """Return the last of a process's lines that names an exception, or else its last line, or else its exit status."""
    lines = (process.stdout + process.stderr).strip().splitlines()
    if not lines:
        return tr("exit status {status}", status=process.returncode)
    exceptions = [line for line in lines if re.match(r"[\w.]+Error: ", line)]
    candidates = exceptions or lines
    return candidates[-1][:LONGEST_QUOTED_LINE]


def _check_cann() -> Check:
    """Check that CANN is installed, and that its set_env.sh was sourced."""
    home = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    if not home or not Path(home).is_dir():
        remedy = sentences(tr("Install the CANN toolkit if it is absent."), tr(_SET_ENV))
        return Check("CANN", "failed", tr("ASCEND_HOME_PATH names no folder"), remedy)
    if not os.environ.get("ASCEND_OPP_PATH") or not _is_on_library_path("libascendcl.so"):
        found = tr("ASCEND_OPP_PATH is unset, or libascendcl.so is not on LD_LIBRARY_PATH")
        return Check("CANN", "failed", found, tr(_SET_ENV))
    return Check("CANN", "ok", home)


def _is_on_library_path(library: str) -> bool:
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return any(Path(folder, library).exists() for folder in folders)


def _check_npu_smi() -> Check:
    """Check that the driver answers."""
    remedy = tr(
        "Install the Ascend driver. In a container, mount npu-smi, the driver's folder and the /dev/davinci* devices."
    )
    if not shutil.which("npu-smi"):
        return Check("npu-smi", "failed", tr("not on PATH"), remedy)
    outcome = _run("npu-smi", "info")
    if not outcome.succeeded:
        return Check("npu-smi", "failed", outcome.reason, remedy)
    return Check("npu-smi", "ok", tr("npu-smi info answers"))


def _check_msprof() -> Check:
    path = shutil.which("msprof")
    if not path:
        return Check("msprof", "failed", tr("not on PATH, so captures cannot be parsed"), tr(_SET_ENV))
    return Check("msprof", "ok", path)


def _check_packages(packages: list[str]) -> Check:
    """Check that torch and its extension, if one is listed, are installed and share a major and minor version."""
    versions = {}
    for name in packages:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            remedy = tr(
                "Install {package}. Loading profiles works without it, and so does capturing MindSpore.", package=name
            )
            return Check("packages", "failed", tr("{package} is not installed", package=name), remedy)
    found = listed(f"{name} {version}" for name, version in versions.items())
    for name in packages:
        if _major_and_minor(versions[name]) != _major_and_minor(versions["torch"]):
            remedy = tr("Install the {package} whose version begins like torch's.", package=name)
            return Check("packages", "failed", tr("{packages} do not match", packages=found), remedy)
    return Check("packages", "ok", found)


def _major_and_minor(version: str) -> list[str]:
    return re.findall(r"\d+", version)[:2]


def _describe_python() -> Check:
    """Say whether this Python has LTO and PGO. A capture works either way."""
    build = this_python()
    found = str(build)
    if build.unknown:
        found = tr(
            "{build}; its build settings do not tell whether it has {optimisations}",
            build=build,
            optimisations=with_and(build.unknown),
        )
    if build.lacking:
        remedy = sentences(tr("That matters only where the host bounds the step."), tr(REMEDY))
        return Check("Python", "info", found, remedy)
    return Check("Python", "info", found)


def _check_variables(runs_on_cann: bool) -> Check:
    """Check that no environment variable turns the profiler off or skews timings."""
    disabling = [name for name in _DISABLING if os.environ.get(name)]
    if runs_on_cann and disabling:
        found = tr("{variable} turns torch_npu's profiler off", variable=disabling[0])
        return Check("variables", "failed", found, tr("Unset it, and restart Python."))
    skewing = []
    for name, (values, effect) in _SKEWING.items():
        value = os.environ.get(name)
        if value in values:
            skewing.append(tr(effect, setting=f"{name}={value}"))
    if skewing:
        remedy = tr("For true timings, start the program without that.")
        return Check("variables", "warning", tr("; ").join(skewing), remedy)
    return Check("variables", "ok", tr("none skews timings"))


def _check_disk(existing: Path) -> Check:
    try:
        free = shutil.disk_usage(existing).free
    except OSError as error:
        return Check("disk", "failed", str(error), tr("Choose another --dir."))
    if free < _NEEDED_BYTES:
        found = tr("{gigabytes:.1f} GB free", gigabytes=free / 1e9)
        return Check("disk", "failed", found, tr("Free 10 GB, or choose a --dir on a larger disk."))
    return Check("disk", "ok", tr("{gigabytes:,.0f} GB free", gigabytes=free / 1e9))


def _check_folder(target: Path, existing: Path, runs_on_cann: bool) -> Check:
    """Check that the target can be written, and that the profiler will take its name."""
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        found = tr("{folder} cannot be written: {reason}", folder=target, reason=error.strerror)
        return Check("folder", "failed", found, tr("Choose another --dir."))
    if runs_on_cann and not is_plain_path(str(target)):
        found = tr("older torch_npu refuses the characters in {folder}", folder=target)
        return Check("folder", "warning", found, tr("Choose a --dir made of letters, digits, spaces and . _ - only."))
    return Check("folder", "ok", str(target))


@stage("Trying a capture")
def _check_on_device(device: str, packages: list[str], existing: Path, failed: set[str]) -> list[Check]:
    """Send a tensor to the device and make a trial capture, unless one of the `failed` checks rules that out."""
    if blocking := sorted(failed & {"CANN", "packages"}):
        needs = tr("needs {checks}", checks=with_and(blocking))
        return [Check("tensor", "skipped", needs), Check("trial capture", "skipped", needs)]
    parent = None if "folder" in failed else existing
    with tempfile.TemporaryDirectory(prefix="npuprof-trial-", dir=parent) as scratch:
        trial = _run(sys.executable, "-c", _TRIAL_SCRIPT, device, scratch, *packages)
    if "TENSOR" not in trial.printed:
        remedy = tr("Check that {device} exists, is visible to this process and has free memory.", device=device)
        return [
            Check("tensor", "failed", trial.reason, remedy),
            Check("trial capture", "skipped", tr("needs a tensor on the device")),
        ]
    return [Check("tensor", "ok", tr("went to {device} and back", device=device)), _check_trial_capture(trial)]


def _check_trial_capture(trial: _Outcome) -> Check:
    for line in trial.printed:
        if line.startswith("KERNELS "):
            return Check("trial capture", "ok", tr_count(int(line.split()[1]), "{count:,} kernel", "{count:,} kernels"))
    remedy = tr("Mend the failed rows above, and stop any other profiler on this device.")
    return Check("trial capture", "failed", trial.reason, remedy)
