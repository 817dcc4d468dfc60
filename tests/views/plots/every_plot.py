"""Each plot of the kit, as a function that takes ``ax=``."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.text import Text

import npuprof_nb
from npuprof_nb.views.plots.experiment_plot import speedups
from tests.samples import shared_sample
from tests.snapshots import MIB, Allocator, write_snapshot
from tests.watch_logs import write_job, write_log

SOURCE = "/very/long/path/to/the/site-packages/transformers/models/qwen3/modeling_qwen3.py(1234): forward"
EXPERIMENT = pd.DataFrame(
    {
        "name": ["base", "fused"],
        "verdict": ["baseline", "faster"],
        "outputs": ["same", "differ"],
        "step_us": [200.0, 100.0],
        "speedup": [1.0, 2.0],
        "speedup_low": [1.0, 1.9],
        "speedup_high": [1.0, 2.1],
    }
)


def snapshot(folder, source=SOURCE):
    card = Allocator()
    card.reserve(64 * MIB)
    card.alloc(10 * MIB, source)
    card.alloc(4 * MIB, source.replace("1234", "1250"))
    return npuprof_nb.load(write_snapshot(folder / "a.pickle", card))


def watched(folder, step_ms=100.0, allocated_bytes=MIB):
    folder.mkdir()
    write_log(folder, np.full(40, step_ms), allocated_bytes=allocated_bytes)
    return npuprof_nb.load_watch(folder)


def watched_job(folder):
    own_ms = np.full((4, 80), 100.0)
    own_ms[2, 40:] = 150
    write_job(folder, own_ms)
    return npuprof_nb.load_watch(folder)


def every_plot(folder):
    npu, gpu, server = map(shared_sample, ["transformer", "transformer-gpu", "moe-serving"])
    diff, cluster, job = npuprof_nb.diff(npu, baseline=gpu), npuprof_nb.sample_cluster(), watched_job(folder)
    return [
        *(npu.plot.breakdown, npu.plot.hotspots, npu.plot.modules, npu.plot.roofline, npu.plot.memory),
        *(server.plot.steps, server.plot.layers, server.plot.typical_layer),
        partial(npu.plot.timeline, critical_path=True),
        partial(npu.plot.memory, "role"),
        snapshot(folder).plot.segments,
        *(diff.plot.waterfall, diff.plot.modules, npuprof_nb.diff(npu, baseline=npu).plot.memory),
        npuprof_nb.diff(server, baseline=shared_sample("moe-serving-unfused")).plot.layers,
        npuprof_nb.compare({"npu": npu, "gpu": gpu}).plot,
        *(cluster.plot.ranks, cluster.plot.links),
        partial(speedups, EXPERIMENT),
        *(job.plot, job.plot_ranks, watched(folder / "one").plot_memory),
    ]


def texts_of(ax):
    return [text for text in ax.figure.findobj(Text) if text.get_text()]


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]
