"""Where a repeated run of kernels is: in which module and line, or else at which place in the layer."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.repeats import Repeat
from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.language import tr, translatable

# The place is judged from at most so many of the runs. The seed keeps the choice the same each time.
_MOST_RUNS = 2000
_SEED = 0
# A place stands for all runs if it holds this share of them.
_NEARLY_ALL = 0.9


def place_of(analyses: Analyses, line: pd.DataFrame, repeat: Repeat) -> str | None:
    """Return the most common place of a repeat's runs in `kernels_in_line`, and say so if there are others."""
    starts = repeat.starts
    if len(starts) > _MOST_RUNS:
        starts = np.random.default_rng(_SEED).choice(starts, _MOST_RUNS, replace=False)
    runs = line.index.to_numpy()[starts[:, None] + np.arange(repeat.length)]
    places = _in_the_code(analyses, runs)
    if places is None:
        places = (_in_the_layers(analyses, runs[:, 0]) + _among_the_kernels(line, starts, repeat.length)).str.strip(
            ", "
        )
    shares = places.value_counts(normalize=True)
    if not shares.index[0]:
        return None
    if shares.iloc[0] >= _NEARLY_ALL:
        return shares.index[0]
    return tr("{place}, and elsewhere", place=shares.index[0])


def _in_the_code(analyses: Analyses, runs: Integers) -> pd.Series | None:
    """Return the module and the line that launch most kernels of each run, or None if most runs have neither.

    `runs` has a row for each run, with the labels of its kernels.
    """
    launched = analyses.launched_if_known
    if launched is None or analyses.replayed.to_numpy()[runs].mean() > 1 / 2:  # One line replays all of a graph.
        return None
    rows = launched[["module", "source", "phase"]].take(runs.ravel()).astype(object).fillna("")
    is_marked = (rows["module"] != "") & rows["phase"].isin(BACKWARD_PHASES)
    rows["module"] = rows["module"].mask(is_marked, rows["module"] + " (" + rows["phase"] + ")")
    places = (rows["module"] + ", " + rows["source"]).str.strip(", ")
    codes, distinct = pd.factorize(places)
    module_codes = pd.factorize(rows["module"])[0].reshape(runs.shape)
    shared_by = (module_codes[:, :, None] == module_codes[:, None, :]).sum(axis=2)
    first_of_most = codes.reshape(runs.shape)[np.arange(len(runs)), shared_by.argmax(axis=1)]
    of_runs = pd.Series(distinct[first_of_most])
    if (of_runs == "").mean() > 1 / 2:
        return None
    return of_runs.replace("", tr("outside modules"))


def _in_the_layers(analyses: Analyses, kernels: Integers) -> pd.Series | str:
    """Return for each kernel the words on its layer and its role there, to put before others. They can be empty."""
    try:
        layers = analyses.layers
    except MissingDataError:
        return ""
    placed = layers.kernels.reindex(kernels).reset_index(drop=True)
    kind = layers.rows["kind"].reindex(placed["row"]).reset_index(drop=True)
    role = (placed["role"] + ", ").mask(placed["role"].isin(["other"])).fillna("").astype(object)
    return (_worded(translatable("{name} layer"), kind) + ", " + role).fillna(tr("outside the layers") + ", ")


def _among_the_kernels(line: pd.DataFrame, starts: Integers, length: int) -> pd.Series:
    """Return for each run the kernel that it follows on its stream, or else the one that it precedes."""
    types = line["type"].array
    stream = line["stream"].to_numpy()
    before, after = np.maximum(starts - 1, 0), np.minimum(starts + length, len(line) - 1)
    has_before = (starts > 0) & (stream[before] == stream[starts])
    has_after = (starts + length < len(line)) & (stream[after] == stream[starts])
    places = _worded(translatable("after {name}"), pd.Series(types[before])).where(has_before)
    return places.fillna(_worded(translatable("before {name}"), pd.Series(types[after])).where(has_after, ""))


def _worded(message: str, names: pd.Series) -> pd.Series:
    """Return the message for each name. An unknown name stays unknown."""
    return names.astype(object).map(lambda name: tr(message, name=name), na_action="ignore").astype(object)
