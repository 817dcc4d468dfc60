"""What a profile lacks or hides, judged from its data and never from its level."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.device.efficiency import impossible_counters
from npuprof_nb.analysis.steps.summary import outside_steps
from npuprof_nb.model.backends import KNOWN_BACKENDS, traits_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note, ran_in_a_graph

NO_KERNELS = Note(
    "no_kernels",
    "No kernel was recorded. Check that the model is on the profiled device. Work in a subprocess, such as "
    "`!python train.py`, is not recorded: use %npu_run for that. "
    "On the CPU, neither is work in another thread.",
)
NO_KERNEL_TABLE = Note(
    "no_kernel_files",
    "No kernels are among the files: no kernel_details.csv, and no trace with device activity. Other tables may load.",
)
_COUNTER_COLUMNS = r"^(ai[cv]_|aicore_time)|_ratio$"
# The kernels may add up to this share of the step times' computing, less this slack, before the tables disagree.
_LEAST_SHARE_OF_COMPUTING = 0.99
_SLACK_US = 1


def not_recorded(info: Info, kernels: pd.DataFrame | None, recorded: set[str]) -> dict[str, list[str]]:
    """Return what is absent, under the level that would record it. `recorded` is what the source says it has."""
    absent: dict[str, list[str]] = {"L1": [], "L2": []}
    if "host" not in recorded:
        absent["L1"].append("host operators")
    if kernels is not None and len(kernels):
        absent["L1"] += _absent_from_kernels(info, kernels)
    if "stacks" not in recorded:
        absent["L2"].append("call stacks")
    if "memory" not in recorded:
        absent["L2"].append("memory")
    return {level: things for level, things in absent.items() if things}


def _absent_from_kernels(info: Info, kernels: pd.DataFrame) -> list[str]:
    absent = []
    if kernels["input_shapes"].isna().all():
        absent.append("shapes")
    if info.steps is not None and kernels["step"].isna().all():
        absent.append("step ids")
    if traits_of(info.backend).runs_on_cann:
        if kernels.loc[kernels["kind"] == "compute", "core"].isna().all():
            absent.append("core types")
        if kernels.filter(regex=_COUNTER_COLUMNS).isna().all(axis=None):
            absent.append("hardware counters")
    return absent


def backend_notes(info: Info) -> list[Note]:
    """Return a note if this release does not know the backend that made the profile."""
    if info.backend in KNOWN_BACKENDS:
        return []
    text = (
        f"This release does not know the backend {info.backend!r}, so only the rules for any accelerator were "
        "checked. A later release may know it."
    )
    return [Note("unknown_backend", text)]


def kernel_notes(info: Info, kernels: pd.DataFrame) -> list[Note]:
    """Return what a reader of per-step figures must know about these kernels."""
    notes = [
        _note_on_kernels_outside_steps(info, kernels),
        _note_on_empty_steps(info, kernels),
        _note_on_repeated_kernels(kernels),
        _note_on_impossible_counters(kernels),
        _note_on_graph_replay(kernels),
        _note_on_fused_communication(kernels),
    ]
    return [note for note in notes if note is not None]


def _note_on_kernels_outside_steps(info: Info, kernels: pd.DataFrame) -> Note | None:
    durations = outside_steps(kernels)
    if durations.empty:
        return None
    what = "kernel(s)" if traits_of(info.backend).has_device else "operator call(s)"
    return Note(
        "outside_steps",
        f"{len(durations):,} {what}, {durations.sum():,.1f} us in all, ran outside every whole step. "
        "Tables include them, and per-step figures do not.",
    )


def _note_on_empty_steps(info: Info, kernels: pd.DataFrame) -> Note | None:
    # Only a capture of the kit's own has a level, and with it a count of steps that does not come from the kernels.
    if not info.level or not info.steps:
        return None
    steps_with_kernels = kernels["step"].nunique()
    if not 0 < steps_with_kernels < info.steps:
        return None
    return Note(
        "empty_steps",
        f"{info.steps - steps_with_kernels} of the {info.steps} steps ran no kernel, which lowers the means. "
        "prof.step() belongs at the end of an iteration.",
    )


def _note_on_repeated_kernels(kernels: pd.DataFrame) -> Note | None:
    shares_its_start = kernels["start_ns"].duplicated(keep=False) & kernels["start_ns"].notna()
    candidates = kernels.loc[shares_its_start, ["start_ns", "name", "device", "stream", "duration_us"]]
    repeated = int(candidates.duplicated().sum())
    if repeated == 0:
        return None
    return Note(
        "repeated_kernels",
        f"{repeated:,} kernel row(s) repeat another exactly, and count twice in the hotspots. Was a file pasted twice?",
    )


def _note_on_impossible_counters(kernels: pd.DataFrame) -> Note | None:
    impossible = int(impossible_counters(kernels).sum())
    if impossible == 0:
        return None
    return Note(
        "impossible_counters",
        f"{impossible:,} kernel(s) have impossible counters, such as a ratio above 1. Their bound is left unknown.",
    )


def _note_on_graph_replay(kernels: pd.DataFrame) -> Note | None:
    if "model_id" not in kernels:
        return None
    replayed = int(kernels["model_id"].notna().sum())
    if replayed == 0:
        return None
    return ran_in_a_graph(replayed)


def _note_on_fused_communication(kernels: pd.DataFrame) -> Note | None:
    durations = kernels.loc[kernels["category"] == "fused communication", "duration_us"]
    if durations.empty:
        return None
    return Note(
        "fused_communication",
        f"{len(durations):,} fused kernel(s), {durations.sum():,.1f} us in all, also communicate. "
        "They count as computing, as they do for the vendor.",
    )


def disagreements(kernels: pd.DataFrame, step_trace: pd.DataFrame) -> list[Note]:
    """Return a note if the two tables are not of the same steps, as when a file is cut off at the end of a line."""
    work = kernels[["step", "kind", "duration_us"]].query("kind != 'copy'")
    problem = _different_steps(work, step_trace) or _too_little_computing(work, step_trace)
    if problem is None:
        return []
    text = f"{problem}. A file may be cut off or filtered, so the split and the hotspots may not match."
    return [Note("tables_disagree", text)]


def _different_steps(kernels: pd.DataFrame, step_trace: pd.DataFrame) -> str | None:
    """Word the problem if both tables have step ids, and not the same ones."""
    in_kernels = _step_ids(kernels)
    in_trace = _step_ids(step_trace)
    if in_kernels and in_trace and in_kernels != in_trace:
        return f"The kernels are of {len(in_kernels)} step(s), and the step times of {len(in_trace)}, not all the same"
    return None


def _step_ids(table: pd.DataFrame) -> set[int]:
    return set(table["step"].dropna().unique().tolist())


def _too_little_computing(kernels: pd.DataFrame, step_trace: pd.DataFrame) -> str | None:
    """Word the problem if the kernels add up to less than the computing time in the step trace.

    That time is the union of their intervals, which is never longer than their sum.
    """
    summed_us = kernels.loc[kernels["kind"] == "compute", "duration_us"].sum()
    computing_us = step_trace["computing_us"].sum()
    if summed_us < _LEAST_SHARE_OF_COMPUTING * computing_us - _SLACK_US:
        return (
            f"The kernels add up to {summed_us:,.1f} us, "
            f"less than the {computing_us:,.1f} us of computing in the step times"
        )
    return None
