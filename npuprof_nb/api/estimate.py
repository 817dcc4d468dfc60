"""`Estimate`, the facade over one prediction."""

from __future__ import annotations

from typing import Any

from npuprof_nb.analysis.replay.prediction import Prediction
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import language, speaking
from npuprof_nb.model.notes import Note
from npuprof_nb.views.pages import estimate as view
from npuprof_nb.views.pages.page import Page


class Estimate:
    """What the step would take after a change. Get it from `Profile.what_if` or `Cluster.what_if`.

    It displays as a sentence, with what had to be assumed. Times are of the mean whole step. It keeps the language
    in which it was made.

    Examples
    --------
    >>> import npuprof_nb
    >>> estimate = npuprof_nb.sample().what_if({"matmul": 2})
    >>> estimate.step_us < estimate.baseline_us
    True
    """

    def __init__(self, prediction: Prediction, info: Info) -> None:
        if not isinstance(prediction, Prediction):
            raise OptionError(f"An Estimate is not made from {shown(prediction)}. Get one from what_if.")
        self._prediction = prediction
        self._info = info
        self._language = language()  # The prediction holds words.

    @property
    def baseline_us(self) -> float:
        """The step as it was recorded, in microseconds."""
        return self._prediction.baseline_us

    @property
    def step_us(self) -> float:
        """The step that is predicted after the change, in microseconds."""
        return self._prediction.step_us

    @property
    def gain_us(self) -> float:
        """`baseline_us` less `step_us`. It is negative where the change slows the step."""
        return self._prediction.gain_us

    @property
    def speedup(self) -> float:
        """`baseline_us` over `step_us`."""
        return self._prediction.speedup

    @property
    def replay_error(self) -> float:
        """The share by which a replay of the unchanged step, from its dependencies alone, misses the recorded one."""
        return self._prediction.replay_error

    @property
    def notes(self) -> list[Note]:
        """What had to be assumed, as sentences. Each is a string with a `code`."""
        return list(self._prediction.notes)

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate as plain data.

        Returns
        -------
        dict
            ``verdict``, and each attribute under its name. A figure that is unknown or infinite is None.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.sample().what_if({}).to_dict()["gain_us"]
        0.0
        """
        with speaking(self._language):
            return view.as_data(self._prediction, self._info)

    def _page(self) -> Page:
        with speaking(self._language):
            return view.page(self._prediction, self._info)

    def __repr__(self) -> str:
        with speaking(self._language):
            return self._page().as_text()

    def _repr_html_(self) -> str:
        with speaking(self._language):
            return self._page().as_html()
