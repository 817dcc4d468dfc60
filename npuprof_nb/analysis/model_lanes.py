"""The steps and layers of a profile as stretches of time, for the lanes above a device's streams."""

from __future__ import annotations

from contextlib import suppress

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.errors import NpuprofError
from npuprof_nb.model.columns import TEXT

_COLUMNS = ["device", "label", "kind", "name", "start_ns", "duration_us"]
# The labels of the lanes, from the top down.
LABELS = ("steps", "layers")
# The columns of what else is known of a stretch.
FACTS = ["step", "phase", "batch", "tokens", "layer kind", "kernels"]


def steps_and_layers(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each step and each layer that has a place in time, with its lane's label, and the `FACTS`.

    A step's kind is its phase of serving, or else ``step``. Each name ends in the stretch's number. One step
    of which nothing is known is left out.
    """
    found = []
    with suppress(NpuprofError):
        found.append(_layers(analyses.layers.rows))
    with suppress(NpuprofError):
        steps = analyses.steps.rows.dropna(subset=["step", "start_ns"])
        if found or steps["step"].nunique() > 1 or steps["phase"].notna().any():
            found.insert(0, _steps(steps))
    found = [rows for rows in found if len(rows)]
    if not found:
        return pd.DataFrame(columns=[*_COLUMNS, *FACTS])
    return pd.concat(found, ignore_index=True).reindex(columns=[*_COLUMNS, *FACTS])


def _steps(steps: pd.DataFrame) -> pd.DataFrame:
    phase = steps["phase"].astype(TEXT)
    kind = phase.mask(phase.isin(["train"])).fillna("step")
    name = kind + " " + steps["step"].astype(TEXT)
    described = steps[["device", "start_ns", "step", "batch", "tokens"]]
    return described.assign(label="steps", kind=kind, name=name, duration_us=steps["step_us"])


def _layers(rows: pd.DataFrame) -> pd.DataFrame:
    layers = rows.dropna(subset=["layer", "start_ns"])
    name = "layer " + layers["layer"].astype(TEXT)
    described = layers[["device", "start_ns", "duration_us", "step", "phase", "kind", "kernels"]]
    described = described.rename(columns={"kind": "layer kind"})
    return described.assign(label="layers", kind="layer", name=name).astype({"kernels": "Int64"})
