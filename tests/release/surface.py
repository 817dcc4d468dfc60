"""The public surface of the kit as plain data, found through public names alone.

``python -m tests.release.surface FILE`` writes it, which is how a release is pinned.
"""

import argparse
import dataclasses
import inspect
import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pandas as pd
from IPython.core.interactiveshell import InteractiveShell

import npuprof_nb
import npuprof_nb.cli
from tests.samples import shared_cluster, shared_sample

TABLES = (
    *("kernels", "op_statistic", "step_trace", "events", "launches", "operators", "api_statistic", "memory"),
    *("component_memory", "operator_memory", "collectives", "links", "l2_cache", "counters"),
)
# The samples lack these tables.
MORE_FILES = {
    "npu_module_mem.csv": "Device_id,Component,Timestamp(us),Total Reserved(MB),Device\n0,HCCL,1000.000\t,2,NPU:0\n",
    "l2_cache.csv": "Stream Id,Task Id,Hit Rate,Victim Rate,Op Name\n2,1,0.5,0.1,MatMul\n",
    "kernel_details.csv": "Name,Type,Accelerator Core,Start Time(us),Duration(us)\nAdd,Add,AI_CORE,1000.000\t,2\n",
    "trace_view.json": '[{"ph":"C","name":"AI Core Freq","pid":1,"tid":0,"ts":"1000.000","args":{"MHz":1800}}]',
}


def parameters(function):
    """Each parameter as [name, kind, default]. One that has no default has no third item."""
    return [
        [each.name, each.kind.name, *([] if each.default is each.empty else [repr(each.default)])]
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def objects():
    """One of everything that a public call returns."""
    profile, cluster = shared_sample(), shared_cluster()
    diff = npuprof_nb.diff(profile, shared_sample("transformer-gpu"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "profiler_config.json").write_text("{}")
        job = npuprof_nb.attach(folder)
        with npuprof_nb.watch(folder) as watch:
            watch.step()
        watched_run = npuprof_nb.load_watch(folder)
    return {
        "Profile": profile,
        "Profile.info": profile.info,
        "Profile.plot": profile.plot,
        "Profile.explore()": profile.explore(),
        "Profile.timeline()": profile.timeline(),
        "Estimate": profile.what_if({}),
        "Cluster.what_if()": cluster.what_if(),
        "Experiment": npuprof_nb.experiment({"base": int}, seconds=0.001),
        "Diff": diff,
        "Diff.plot": diff.plot,
        "Comparison": npuprof_nb.compare([profile]),
        "Cluster": cluster,
        "Cluster.plot": cluster.plot,
        "Schedule": npuprof_nb.Schedule(),
        "panel()": npuprof_nb.panel(),
        "record()": npuprof_nb.record(),
        "watch()": watch,
        "WatchedRun": watched_run,
        "attach()": job,
        "attach(url)": npuprof_nb.attach("http://127.0.0.1:8000"),  # That sends nothing.
    }


def members(instance):
    protocols = ("__enter__", "__exit__", "__getitem__", "__iter__", "__len__")
    return [name for name in dir(instance) if not name.startswith("_") or name in protocols]


def signatures(instances):
    exported = {name: getattr(npuprof_nb, name) for name in npuprof_nb.__all__}
    found = {name: parameters(each) for name, each in exported.items() if inspect.isfunction(each)}
    found["Schedule"] = parameters(npuprof_nb.Schedule)
    found["cli.main"] = parameters(npuprof_nb.cli.main)
    for owner, instance in instances.items():
        for name in members(instance):
            method = inspect.getattr_static(instance, name)
            if inspect.isfunction(method) and not name.startswith("_"):
                found[f"{owner}.{name}"] = parameters(method)
    return found


def frames(profile, diff, cluster):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in MORE_FILES.items():
            Path(folder, name).write_text(content)
        other = npuprof_nb.load(folder)
        rare = {name: getattr(other, name) for name in ("component_memory", "l2_cache", "counters")}
    found = {f"Profile.{name}": rare[name] if name in rare else getattr(profile, name) for name in TABLES}
    for by in ("type", "name", "shape", "category", "core", "module", "source"):
        found[f"Profile.hotspots({by})"] = profile.hotspots(by)
    for by in ("type", "group", "name"):
        found[f"Profile.communication({by})"] = profile.communication(by)
    for name in ("modules", "gaps", "efficiency", "peak_memory", "advise"):
        found[f"Profile.{name}()"] = getattr(profile, name)()
    found["Profile.modules(instances)"] = profile.modules(instances=True)
    for name in ("overall", "modules", "operators", "communication", "memory"):
        found[f"Diff.{name}"] = getattr(diff, name)
    for name in ("ranks", "step_trace", "collectives", "links"):
        found[f"Cluster.{name}"] = getattr(cluster, name)
    for name in ("stragglers", "advise", "slow_links"):
        found[f"Cluster.{name}()"] = getattr(cluster, name)()
    return found


def kind_of(column):
    if pd.api.types.is_bool_dtype(column):
        return "flag"
    if pd.api.types.is_integer_dtype(column):
        return "integer"
    return "real" if pd.api.types.is_float_dtype(column) else "text"


def key_paths(data, prefix=""):
    """Every key of nested data, as in ``split.free_us`` and ``hotspots[].share``."""
    if isinstance(data, list):
        return {path for item in data for path in key_paths(item, f"{prefix}[]")}
    if not isinstance(data, dict):
        return set()
    paths = {f"{prefix}.{key}".lstrip("."): value for key, value in data.items()}
    return set(paths).union(*(key_paths(value, path) for path, value in paths.items()))


def command_flags():
    """For each command its flags and arguments, each with its default and how many values it takes."""
    intercepted = mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit)
    with intercepted as parse, suppress(SystemExit):
        npuprof_nb.cli.main(["--version"])
    top = parse.call_args.args[0]
    commands = next(action.choices for action in top._actions if isinstance(action.choices, dict))
    return {
        name: [
            f"{flag} (default {action.default!r}, values {action.nargs})"
            for action in parser._actions
            for flag in action.option_strings or [action.metavar]
        ]
        for name, parser in ({"": top} | commands).items()
    }


def magics():
    """The flags in each magic's help, and the settings of %config."""
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "npuprof_nb")
    found = {
        prefix + name: sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", function.__doc__)))
        for kind, prefix in (("line", "%"), ("cell", "%%"))
        for name, function in shell.magics_manager.magics[kind].items()
        if name.startswith("npu_")
    }
    found["%config NpuProfile"] = sorted(shell.magics_manager.registry["NpuProfile"].trait_names(config=True))
    return found


def surface():
    """Lists of public names under ``names``, and each callable's parameters under ``signatures``."""
    instances = objects()
    profile, diff, cluster = instances["Profile"], instances["Diff"], instances["Cluster"]
    errors = [getattr(npuprof_nb, name) for name in npuprof_nb.__all__ if name.endswith("Error")]
    names = {
        "exports": sorted(npuprof_nb.__all__),
        "Info fields": [field.name for field in dataclasses.fields(profile.info)],
        "panel controls": sorted(instances["panel()"].controls),
        "explorer controls": sorted(instances["Profile.explore()"].controls),
        **{f"bases of {error.__name__}": [base.__name__ for base in error.__mro__[1:]] for error in errors},
        **{f"members of {owner}": members(instance) for owner, instance in instances.items()},
        **{
            f"columns of {name}": [f"{column} ({kind_of(frame[column])})" for column in frame]
            for name, frame in frames(profile, diff, cluster).items()
        },
        **{
            f"keys of {name}.to_dict()": sorted(key_paths(instances[name].to_dict()))
            for name in ("Profile", "Diff", "Cluster")
        },
        **{f"flags of npuprof {name}".strip(): flags for name, flags in command_flags().items()},
        **{f"flags of {name}": flags for name, flags in magics().items()},
    }
    return {"names": names, "signatures": signatures(instances)}


if __name__ == "__main__":
    sections = (
        f' "{section}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        for section, entries in surface().items()
    )
    Path(sys.argv[1]).write_text("{\n" + "\n },\n".join(sections) + "\n }\n}\n")
