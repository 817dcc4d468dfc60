"""Profile PyTorch on Ascend NPUs from a notebook.

Capture with ``%load_ext npuprof_nb`` and ``%%npu_profile``, or with `record`. Open files with `load` and
`load_cluster`, and compare profiles with `diff` and `compare`. Prove a gain with `experiment` or `tune`, and follow
a long run with `watch` and `load_watch`. `sample` gives a simulated Profile to try things on.

The names in ``__all__`` are the public API. The modules behind them are private and may change.

Examples
--------
>>> import npuprof_nb
>>> p = npuprof_nb.sample()
>>> p.to_dict()["bound"], p.advise()["rule"][0]
('computing', 'data_loading')
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.backends import register_traits as _register_traits
from npuprof_nb.errors import (
    CaptureError,
    MissingDataError,
    NpuprofError,
    OptionError,
    ReadError,
    RegressionError,
    WriteError,
)
from npuprof_nb.model.schedule import Schedule

if TYPE_CHECKING:
    from npuprof_nb.api.cluster import Cluster, load_cluster, sample_cluster
    from npuprof_nb.api.comparison import Comparison, compare
    from npuprof_nb.api.diff import Diff, diff
    from npuprof_nb.api.estimate import Estimate
    from npuprof_nb.api.experiment import Experiment
    from npuprof_nb.api.loading import load, read_kernel_details, read_op_statistic, read_step_trace, sample
    from npuprof_nb.api.own_rules import Finding
    from npuprof_nb.api.profile import Profile
    from npuprof_nb.api.watched_run import WatchedRun, load_watch
    from npuprof_nb.capture.attach import attach
    from npuprof_nb.capture.module_ranges import mark_modules
    from npuprof_nb.capture.parsing import parse
    from npuprof_nb.capture.recorder import last, record
    from npuprof_nb.experiments.experiment import experiment
    from npuprof_nb.experiments.tuning import tune
    from npuprof_nb.live.watch import watch
    from npuprof_nb.views.widgets.panel import panel

__version__ = "0.1.0"
__all__ = [
    "CaptureError",
    "Cluster",
    "Comparison",
    "Diff",
    "Estimate",
    "Experiment",
    "Finding",
    "MissingDataError",
    "NpuprofError",
    "OptionError",
    "Profile",
    "ReadError",
    "RegressionError",
    "Schedule",
    "WatchedRun",
    "WriteError",
    "attach",
    "compare",
    "diff",
    "experiment",
    "last",
    "load",
    "load_cluster",
    "load_watch",
    "mark_modules",
    "panel",
    "parse",
    "read_kernel_details",
    "read_op_statistic",
    "read_step_trace",
    "record",
    "sample",
    "sample_cluster",
    "tune",
    "watch",
]

_MODULES = {
    "attach": "capture.attach",
    "Cluster": "api.cluster",
    "load_cluster": "api.cluster",
    "sample_cluster": "api.cluster",
    "Comparison": "api.comparison",
    "compare": "api.comparison",
    "Diff": "api.diff",
    "diff": "api.diff",
    "Estimate": "api.estimate",
    "Experiment": "api.experiment",
    "Finding": "api.own_rules",
    "experiment": "experiments.experiment",
    "tune": "experiments.tuning",
    "WatchedRun": "api.watched_run",
    "load_watch": "api.watched_run",
    "watch": "live.watch",
    "Profile": "api.profile",
    "last": "capture.recorder",
    "mark_modules": "capture.module_ranges",
    "panel": "views.widgets.panel",
    "parse": "capture.parsing",
    "record": "capture.recorder",
}


_register_traits()


def __getattr__(name: str) -> Any:
    """Import on first use whatever needs pandas, so that ``%load_ext`` is quick."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api.loading')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """Register the magics. IPython calls this on ``%load_ext npuprof_nb``."""
    from npuprof_nb.magics import register

    register(shell)
