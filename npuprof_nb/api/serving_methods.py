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
        """Give the latency and the throughput of prefill and of decode, each apart from the other.

        The steps and their phases come from vLLM's or SGLang's ranges, or else from the kernels. Warm-up, graph capture
        and steps that the capture cut off do not count.

        Returns
        -------
        DataFrame
            A row for each phase. A step's time includes the host's before it, such as the scheduler's.

            - phase: ``prefill``, ``mixed`` or ``decode``.
            - steps: how many it has. The other figures leave out a first one whose start was not recorded.
            - batch, tokens: the requests and the tokens of its mean step, or NaN where the profile does not tell them.
            - median_us, p99_us: the median time of a step, and the 99th percentile.
            - tokens_per_s: its tokens over its time, on this rank.
            - step_us: the mean step, which is the sum of computing_us, exposed_communication_us and free_us.

        Raises
        ------
        MissingDataError
            If no whole step is known to be one of prefill or decode.

        Examples
        --------
        >>> import npuprof_nb
        >>> phases = npuprof_nb.sample("moe-serving").serving()
        >>> phases[["phase", "steps", "tokens", "median_us", "tokens_per_s"]].round()
             phase  steps  tokens  median_us  tokens_per_s
        0  prefill      2   512.0     7397.0       69222.0
        1   decode      9    15.0     4176.0        3610.0
        """
        analyses = self._results.analyses(quick=True)
        return serving_table(analyses.serving_steps, analyses.stated)

    def layers(self) -> pd.DataFrame:
        """Find the model's repeated layers in each step, from the kernels alone.

        Returns
        -------
        DataFrame
            A row for each run of a layer, and one with layer NA for what precedes or follows the layers. A step's rows
            sum to it. ``attrs["explained"]`` is the share of the compute time that is within layers.

            - device, step, phase, complete: those of its step.
            - layer: its number from 0. A step with micro-batches runs each layer several times.
            - kind: ``dense``, ``moe``, or ``block`` without attention. Further kinds are numbered, as in ``dense 2``,
              and those of the backward pass end in ``backward``.
            - direction: ``forward`` or ``backward``.
            - start_ns, duration_us: from its first kernel to the next layer's.
            - computing_us, communication_us, free_us: the parts of that time. Hidden communication does not count.
            - kernels: how many it runs.

        Raises
        ------
        MissingDataError
            If no layers repeat or they cannot be told apart, or the kernels lack their start times.

        Examples
        --------
        >>> import npuprof_nb
        >>> layers = npuprof_nb.sample("moe-serving").layers()
        >>> layers.query("step == 1")[["layer", "kind", "duration_us", "kernels"]].head(3).round()
            layer   kind  duration_us  kernels
        8    <NA>   <NA>        910.0        1
        9       0  dense        195.0       11
        10      1    moe        503.0       15
        """
        layers = self._results.analyses(quick=True).layers
        table = layers.rows.copy()
        table.attrs["explained"] = layers.explained
        return table

    def typical_layer(self, kind: str | None = None) -> pd.DataFrame:
        """List the kernels of one layer in order, with the role and the median time of each.

        In serving it is a layer of the phase with the most time. ``select(phase=)`` gives that of another.

        Parameters
        ----------
        kind : str, optional
            A kind from `layers`. By default it is the forward one with the most time.

        Returns
        -------
        DataFrame
            A row for each kernel that most layers of the kind run. ``attrs`` has the kind, the phase, and how many
            such layers a step runs.

            - position: its place in the layer, from 0.
            - name, category: its type, and that type's category.
            - role: ``attention``, ``attention projection``, ``mlp``, ``experts``, ``norm``, ``communication`` or
              ``other``.
            - median_us, share: its median time over the layers, and its part of the sum of those.

        Raises
        ------
        MissingDataError
            As for `layers`.
        OptionError
            If there is no such kind.

        Examples
        --------
        >>> import npuprof_nb
        >>> layer = npuprof_nb.sample("moe-serving").typical_layer()
        >>> layer.nlargest(3, "median_us")[["name", "role", "share"]].round(2)
                                name       role  share
        9              GroupedMatmul    experts   0.37
        11             GroupedMatmul    experts   0.19
        3   FusedInferAttentionScore  attention   0.14
        """
        return typical_layer(self._results.analyses(quick=True), text_or_none("kind", kind))
