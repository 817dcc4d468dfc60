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


def not_recorded(info: Info, kernels: pd.DataFrame | None, recorded: set[str]) -> dict[str, list[str]]:
    """What is absent, under the level that would record it."""
    absent = {
        "L1": {"host operators": "host" not in recorded},
        "L2": {"call stacks": "stacks" not in recorded, "memory": "memory" not in recorded},
    }
    if kernels is not None and len(kernels):
        absent["L1"]["shapes"] = kernels["input_shapes"].isna().all()
        absent["L1"]["step ids"] = info.steps is not None and kernels["step"].isna().all()
        if traits_of(info.backend).runs_on_cann:
            absent["L1"]["core types"] = kernels.loc[kernels["kind"] == "compute", "core"].isna().all()
            counters = kernels.filter(regex=r"^(ai[cv]_|aicore_time)|_ratio$")
            absent["L1"]["hardware counters"] = counters.isna().all(axis=None)
    listed = {level: [what for what, lacking in things.items() if lacking] for level, things in absent.items()}
    return {level: things for level, things in listed.items() if things}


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
    """What a reader of per-step figures must know about these kernels."""
    notes = []
    outside = outside_steps(kernels)
    if len(outside):
        what = "operator call(s)" if not traits_of(info.backend).has_device else "kernel(s)"
        notes.append(
            Note(
                "outside_steps",
                f"{len(outside):,} {what}, {outside.sum():,.1f} us in all, ran outside every whole step. "
                "Tables include them, and per-step figures do not.",
            )
        )
    if info.level and info.steps and 0 < (seen := kernels["step"].nunique()) < info.steps:
        notes.append(
            Note(
                "empty_steps",
                f"{info.steps - seen} of the {info.steps} steps ran no kernel, which lowers the means. "
                "prof.step() belongs at the end of an iteration.",
            )
        )
    twins = kernels.loc[
        kernels["start_ns"].duplicated(keep=False) & kernels["start_ns"].notna(),
        ["start_ns", "name", "device", "stream", "duration_us"],
    ]
    if repeated := int(twins.duplicated().sum()):
        notes.append(
            Note(
                "repeated_kernels",
                f"{repeated:,} kernel row(s) repeat another exactly, and count twice in the hotspots. "
                "Was a file pasted twice?",
            )
        )
    if impossible := int(impossible_counters(kernels).sum()):
        notes.append(
            Note(
                "impossible_counters",
                f"{impossible:,} kernel(s) have impossible counters, such as a ratio above 1. "
                "Their bound is left unknown.",
            )
        )
    if "model_id" in kernels and (replayed := int(kernels["model_id"].notna().sum())):
        notes.append(ran_in_a_graph(replayed))
    fused = kernels.loc[kernels["category"] == "fused communication", "duration_us"]
    if len(fused):
        notes.append(
            Note(
                "fused_communication",
                f"{len(fused):,} fused kernel(s), {fused.sum():,.1f} us in all, also communicate. "
                "They count as computing, as they do for the vendor.",
            )
        )
    return notes


def disagreements(kernels: pd.DataFrame, step_trace: pd.DataFrame) -> list[Note]:
    """Signs that the two tables are not of the same steps, as when a file is cut off at the end of a line."""
    work = kernels[["step", "kind", "duration_us"]].query("kind != 'copy'")
    ours, theirs = (set(table["step"].dropna().unique().tolist()) for table in (work, step_trace))
    # A union of intervals is never longer than their sum.
    summed, computing = work.loc[work["kind"] == "compute", "duration_us"].sum(), step_trace["computing_us"].sum()
    if ours and theirs and ours != theirs:
        problem = f"The kernels are of {len(ours)} step(s), and the step times of {len(theirs)}, not all the same"
    elif summed < 0.99 * computing - 1:
        problem = (
            f"The kernels add up to {summed:,.1f} us, less than the {computing:,.1f} us of computing in the step times"
        )
    else:
        return []
    return [
        Note(
            "tables_disagree",
            f"{problem}. A file may be cut off or filtered, so the split and the hotspots may not match.",
        )
    ]
