"""What ``help`` says of each public name: its parameters, its result's columns, and an example that runs."""

import doctest
import importlib
import inspect
import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb.model.tables import TABLES
from tests.release import surface
from tests.samples import shared_cluster, shared_sample

# The only examples that may be skipped: they need torch_npu and CANN, or a server.
NEED_AN_NPU = {"parse", "RunningJob.capture", "RunningServer.capture"}
CALLBACKS = [f"{module}.{kind}Callback" for module in ("lightning", "transformers") for kind in ("Profiler", "Watch")]
# A class that users get from a call, and never make themselves, documents no parameters.
MADE_BY_USERS = {"Finding", "Schedule", *CALLBACKS}
OWNERS = {
    "Profile": "api.profile:Profile",
    "Profile.info": "model.info:Info",
    "Profile.plot": "api.plotting:Plots",
    "Profile.explore()": "views.widgets.explorer:Explorer",
    "Profile.timeline()": "views.widgets.timeline:TimelineView",
    "Estimate": "api.estimate:Estimate",
    "Cluster.what_if()": "api.job_estimate:JobEstimate",
    "Experiment": "api.experiment:Experiment",
    "Diff": "api.diff:Diff",
    "Diff.plot": "api.diff:DiffPlots",
    "Comparison": "api.comparison:Comparison",
    "Cluster": "api.cluster:Cluster",
    "Cluster.plot": "api.cluster:ClusterPlots",
    "Schedule": "model.schedule:Schedule",
    "panel()": "views.widgets.panel:Panel",
    "record()": "capture.recorder:Recorder",
    "watch()": "live.watch:Watch",
    "WatchedRun": "api.watched_run:WatchedRun",
    "attach()": "capture.attach.job:RunningJob",
    "attach(url)": "capture.attach.server:RunningServer",
}


def imported(place):
    module, name = place.split(":")
    return getattr(importlib.import_module(f"npuprof_nb.{module}"), name)


def public_names():
    """Each exported name, each class that a public call returns, and the methods and properties of those."""
    found = {name: getattr(npuprof_nb, name) for name in npuprof_nb.__all__}
    for owner in map(imported, OWNERS.values()):
        found[owner.__name__] = owner
        for name, member in inspect.getmembers(owner):
            if not name.startswith("_") and (inspect.isfunction(member) or inspect.isdatadescriptor(member)):
                found[f"{owner.__name__}.{name}"] = member
    return found


PUBLIC = public_names()
CALLABLES = [*(name for name, each in PUBLIC.items() if callable(each) and not name.endswith("Error")), *CALLBACKS]


def public(name):
    if name == "npuprof_nb":
        return npuprof_nb
    if name in CALLBACKS:
        return imported(f"integrations.{name.replace('.', ':')}")
    return PUBLIC[name]


def section(name, title):
    """The text under one heading of a NumPy-style docstring."""
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", inspect.getdoc(public(name)), re.S | re.M)
    return found[1] if found else ""


@pytest.fixture(scope="module")
def instances():
    return surface.objects()


def test_every_class_that_a_call_returns_is_checked(instances):
    assert {name: type(each) for name, each in instances.items()} == {
        name: imported(place) for name, place in OWNERS.items()
    }


def test_every_public_name_has_a_docstring():
    assert [name for name, each in PUBLIC.items() if not each.__doc__] == []


@pytest.mark.parametrize("name", CALLABLES)
def test_each_parameter_is_explained(name):
    documented = public(name)
    expected = []
    if not inspect.isclass(documented) or name in MADE_BY_USERS:
        expected = [parameter for parameter in inspect.signature(documented).parameters if parameter != "self"]
    entries = re.findall(r"^\S.*", section(name, "Parameters"), re.M)
    explained = [word.strip("* ") for entry in entries for word in entry.split(":")[0].split(",")]
    assert sorted(explained) == sorted(expected)


def test_each_column_of_a_result_is_named(instances):
    frames = surface.frames(instances["Profile"], instances["Diff"], instances["Cluster"])
    # The vendor's further columns differ from file to file.
    for owner, tables in {"Profile": surface.TABLES, "Cluster": ["step_trace"]}.items():
        for table in tables:
            frames[f"{owner}.{table}"] = frames[f"{owner}.{table}"].filter(["rank", *TABLES[table].columns])
    frames |= {
        "read_kernel_details": frames["Profile.kernels"],
        "read_op_statistic": frames["Profile.op_statistic"],
        "read_step_trace": frames["Profile.step_trace"],
    }
    unnamed = {}
    for call, frame in frames.items():
        words = re.findall(r"\w+", public(call.partition("(")[0]).__doc__)
        unnamed[call] = [column for column in frame if column not in words]
    assert {call: columns for call, columns in unnamed.items() if columns} == {}


@pytest.mark.parametrize("name", ["npuprof_nb", *CALLABLES])
def test_the_example_runs_as_it_stands(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Or each would read and analyse the same samples.
    if name not in ("npuprof_nb", "sample", "sample_cluster"):
        monkeypatch.setattr(npuprof_nb, "sample", shared_sample)
        monkeypatch.setattr(npuprof_nb, "sample_cluster", shared_cluster)
    example = doctest.DocTestParser().get_doctest(section(name, "Examples"), {"__name__": "__main__"}, name, None, 0)
    assert any(line.want for line in example.examples), "no example shows a result"
    skips = any(line.options.get(doctest.SKIP) for line in example.examples)
    assert name in NEED_AN_NPU or not skips
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    monkeypatch.setenv("COLUMNS", "80")
    with pd.option_context("display.max_columns", 0):  # As in a terminal, where pandas drops what does not fit
        outcome = runner.run(example, out=report.append)
    plt.close("all")
    assert not outcome.failed, "".join(report)
