"""How long a summary takes to show after a small capture on the CPU. It uses only the public API."""

from __future__ import annotations

from benchmarks.measure import measure_expression
from benchmarks.runs import Run

_ACTIVE_STEPS = 2
# Each step of the model multiplies twice forward, and three times backward.
_MATMULS_PER_STEP = 5

# The time runs from the end of the loop. A notebook shows a Profile by asking for both its text and its HTML.
_DEFINE_CAPTURE = """
import torch
import npuprof_nb

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.ones(16, 64)

def capture(windows):
    global waited
    schedule = npuprof_nb.Schedule(warmup=1, active={active}, repeat=windows)
    with npuprof_nb.record(backend="cpu", schedule=schedule) as prof:
        for _ in range(windows * (1 + {active})):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            prof.step()
        ended = time.perf_counter()
    shown = repr(prof.result), prof.result._repr_html_()
    waited = time.perf_counter() - ended
    return prof.result, shown

def is_right(profile, shown, windows):
    steps = windows * {active}
    matmuls = profile.kernels["name"].isin(["aten::addmm", "aten::mm"]).sum()
    counts = profile.info.steps, profile.kernels["window"].nunique(), matmuls
    return counts == (steps, windows, steps * {matmuls}) and all(f"{{steps}} steps" in form for form in shown)

capture(1)  # The first one of a process also imports the analyses.
"""


def one_window() -> Run:
    """Return a run of the summary after a capture of one window of two steps."""
    return _summary_after(1)


def many_windows(windows: int = 100) -> Run:
    """Return a run of the summary after a schedule that repeats such a window."""
    return _summary_after(windows)


def _summary_after(windows: int) -> Run:
    setup = _DEFINE_CAPTURE.format(active=_ACTIVE_STEPS, matmuls=_MATMULS_PER_STEP)
    work, check = f"capture({windows})", f"is_right(*found, {windows})"
    return lambda folder: measure_expression(folder, setup=setup, work=work, check=check, figure="waited")
