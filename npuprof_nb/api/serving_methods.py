"""The methods of `Profile` on the structure of a step: its phases and its layers."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.layers.typical import typical_layer
from npuprof_nb.analysis.serving.table import serving_table
from npuprof_nb.api.expert_methods import ExpertMethods
from npuprof_nb.api.results import Results
from npuprof_nb.model.arguments import text_or_none


class ServingMethods(ExpertMethods):
    """A part of `Profile`."""

    _results: Results

    def serving(self) -> pd.DataFrame:
        """Give the latency and the throughput of prefill and of decode, each apart from the other."""
        return serving_table(self._results.analyses(quick=True).steps)

    def layers(self) -> pd.DataFrame:
        """Find the model's repeated layers in each step, from the kernels alone."""
        layers = self._results.analyses(quick=True).layers
        table = layers.rows.copy()
        table.attrs["explained"] = layers.explained
        return table

    def typical_layer(self, kind: str | None = None) -> pd.DataFrame:
        """List the kernels of one layer in order, with the role and the median time of each."""
        return typical_layer(self._results.analyses(quick=True), text_or_none("kind", kind))
