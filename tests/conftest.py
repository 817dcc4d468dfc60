import gc
import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

import npuprof_nb
from tests import npu_standin

matplotlib.use("Agg")
gc.set_threshold(50_000)  # Importing torch and pandas, and using them, makes many objects and little garbage.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).resolve().parents[1]
SAMPLE_OUTPUT = REPOSITORY / "data_samples/profiles/transformer/simulated_ascend_pt/ASCEND_PROFILER_OUTPUT"
NOT_OVERLAPPED = "Communication(Not Overlapped)"


def marked_steps_us():
    """The time from each of the sample's marks to the next, or to its own end. Its host waits for the device."""
    events = json.loads((SAMPLE_OUTPUT / "trace_view.json").read_text())
    marks = {int(event["name"].split("#")[1]): event for event in events if event["name"].startswith("ProfilerStep#")}
    lengths = {step: float(mark["dur"]) for step, mark in marks.items()}
    return lengths | {s: float(Decimal(marks[s + 1]["ts"]) - Decimal(marks[s]["ts"])) for s in marks if s + 1 in marks}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give each file to one worker, but all the tests that share the real profiles to the same one."""
    if config.getoption("loadgroup", False):
        for item in items:
            shares = "real_profile" in getattr(item, "fixturenames", ())
            item.add_marker(pytest.mark.xdist_group("real" if shares else item.nodeid.partition("::")[0]))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all of torch and pandas again.


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPUPROF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def small_cache(tmp_path_factory):
    """Each new entry has the cache look over all the others, which is slow once there are hundreds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NPUPROF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """Make Ctrl-C work here and in child processes, since a shell starts its background jobs with it ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def real_profiles(shared):
    """The folder of real public profiles. Its absence is a reason to skip only where nothing promises it."""
    named = os.environ.get("NPUPROF_REAL_PROFILES")
    if not named and not shared.exists():
        pytest.skip("the real profiles are absent; set NPUPROF_REAL_PROFILES")
    folder = Path(named or shared / "profiles")
    if not folder.is_dir():
        pytest.fail(f"the real profiles should be in {folder}")
    return folder


@pytest.fixture(scope="session")
def real():
    return real_profiles(REPOSITORY.parent / "shared")


@pytest.fixture(scope="session")
def real_profile(real):
    """A function that opens a real profile only once, so that tests share what has been worked out of it.

    A test that patches the kit, or that depends on what has been read so far, opens its own.
    """
    opened = cache(npuprof_nb.load)
    return lambda name, rank=None: opened(real / name, rank)


@pytest.fixture(scope="session")
def standin():
    """A function from a torch-npu version to the environment that runs it."""
    torch_version = importlib.metadata.version("torch") if importlib.util.find_spec("torch") else ""
    obstacles = {
        "it needs Linux, gcc and nm": sys.platform != "linux" or not (shutil.which("gcc") and shutil.which("nm")),
        f"it needs torch {npu_standin.CURRENT}": not torch_version.startswith(npu_standin.CURRENT),
        "a real torch_npu is installed": importlib.util.find_spec("torch_npu"),
    }
    if reason := next((reason for reason, applies in obstacles.items() if applies), None):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the NPU stand-in cannot run: {reason}")
    return npu_standin.environment


@pytest.fixture
def sample_copy(tmp_path):
    """A copy of the simulated L2 capture's folder, free to change."""
    source = SAMPLE_OUTPUT.parent
    return Path(shutil.copytree(source, tmp_path / source.name))
