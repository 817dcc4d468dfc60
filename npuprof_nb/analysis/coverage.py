"""What a profile lacks or hides, judged from its data and never from its level."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.info import Info

NO_KERNELS = (
    "No kernel was recorded. Check that the model is on the profiled device. Work in a subprocess, such as "
    "`!python train.py`, is not recorded: use npuprof_nb.record inside that program."
)
NO_KERNEL_TABLE = "The table of kernels, kernel_details.csv, is not among the files."


def not_recorded(info: Info, kernels: pd.DataFrame | None, recorded: set[str]) -> dict[str, list[str]]:
    """What is absent, under the level that would record it."""
    absent = {
        "L1": {"host operators": "host" not in recorded},
        "L2": {"call stacks": "stacks" not in recorded, "memory": "memory" not in recorded},
    }
    if kernels is not None and len(kernels):
        absent["L1"]["shapes"] = kernels["input_shapes"].isna().all()
        absent["L1"]["step ids"] = info.steps is not None and kernels["step"].isna().all()
        if info.backend == "npu":
            absent["L1"]["core types"] = kernels.loc[kernels["kind"] == "compute", "core"].isna().all()
            counters = kernels.filter(regex=r"^(ai[cv]_|aicore_time)|_ratio$")
            absent["L1"]["hardware counters"] = counters.isna().all(axis=None)
    listed = {level: [what for what, lacking in things.items() if lacking] for level, things in absent.items()}
    return {level: things for level, things in listed.items() if things}


def kernel_notes(info: Info, kernels: pd.DataFrame) -> list[str]:
    """What a reader of per-step figures must know about these kernels."""
    notes = []
    outside = kernels.loc[kernels["step"].isna() & (kernels["kind"] != "copy"), "duration_us"]
    if len(outside) and kernels["step"].notna().any():
        what = "operator call(s)" if info.backend == "cpu" else "kernel(s)"
        notes.append(
            f"{len(outside):,} {what}, {outside.sum():,.1f} us in all, ran outside every whole step. "
            "Tables include them, and per-step figures do not."
        )
    fused = kernels.loc[kernels["category"] == "fused communication", "duration_us"]
    if len(fused):
        notes.append(
            f"{len(fused):,} fused kernel(s), {fused.sum():,.1f} us in all, also communicate. "
            "They count as computing, as they do for the vendor."
        )
    return notes
