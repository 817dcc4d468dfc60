"""The methods of `Profile` on the structure of a step: its phases, layers and experts."""

from __future__ import annotations

from npuprof_nb.api.results import Results


class ServingMethods:
    """A part of `Profile`."""

    _results: Results
