"""The mean time of each layer, over the steps and their passes."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.layers.typical import averaged_layers

# The parts that add up to a layer's duration.
LAYER_PARTS = ("computing_us", "communication_us", "free_us")


def mean_layers(analyses: Analyses) -> pd.DataFrame:
    """Return the mean pass of each layer in the steps of the means, in the order in which the layers run.

    The columns are layer, kind, direction, duration_us, the `LAYER_PARTS` and kernels. `attrs` has the phase.
    """
    rows = averaged_layers(analyses)
    means = dict.fromkeys(["duration_us", *LAYER_PARTS, "kernels"], "mean")
    layers = rows.astype({"kernels": "float64"}).groupby(["layer", "kind", "direction"], observed=True).agg(means)
    layers = layers.reset_index()
    is_backward = layers["direction"] == "backward"
    order = pd.DataFrame({"is_backward": is_backward, "place": layers["layer"].mask(is_backward, -layers["layer"])})
    layers = layers.loc[order.sort_values(["is_backward", "place"]).index].reset_index(drop=True)
    layers.attrs["phase"] = analyses.steps.phase
    return layers
