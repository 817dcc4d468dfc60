"""The keys of MindFormers' YAML, for each of its two trainers. Steps count from 1, and the last is recorded."""

from __future__ import annotations

from npuprof_nb.model.language import tr, translatable
from npuprof_nb.views.snippets.request import Framework, Request, Snippet, yaml_lines


def _graph_keys(request: Request) -> Snippet:
    """Return the keys from which the Trainer builds its ProfileMonitor."""
    (steps,) = request.windows()
    request.note_that_the_host_is_recorded()
    request.notes.append(tr("Set runner_config.sink_size to 1, or MindFormers moves the steps to fit it."))
    keys = {
        "profile": True,
        "profile_start_step": steps.start + 1,
        "profile_stop_step": steps.stop,
        "init_start_profile": False,
        "profile_rank_ids": request.ranks,
        "profile_pipeline": False,
        "profiler_level": request.level_number,
        "profile_communication": request.level_number > 0,  # It would raise level 0 to 1.
        "profile_memory": request.preset.memory,
        "with_stack": request.preset.stack,
        "data_simplification": request.options.data_simplification,
        "profile_output": request.folder,
    }
    where = tr("At the top level of the model's YAML file, in place of any of these keys that it has.")
    return request.answer("yaml", where, yaml_lines(keys))


def _pynative_keys(request: Request) -> Snippet:
    """Return the section that the PyNative trainer reads into its ProfilerConfig."""
    (steps,) = request.windows()
    request.note_missing_step_ids(steps)
    keys = {
        "enable_profiling": True,
        "start_step": steps.start + 1,
        "end_step": steps.stop,
        "profiler_rank": request.ranks,
        "profiler_level": request.level_number,
        "profile_cpu": request.preset.host,
        "profile_memory": request.preset.memory,
        "with_stack": request.preset.stack,
        "output_path": request.folder,
    }
    where = tr("At the top level of the model's YAML file, in place of any such section that it has.")
    return request.answer("yaml", where, f"profiler:\n{yaml_lines(keys, indent='  ')}")


FRAMEWORKS = [
    Framework(
        name="mindformers",
        title="MindFormers",
        takes=translatable("keys of the YAML file, in graph mode"),
        aliases=("mindspore-transformers",),
        keys=("stack", "memory", "data_simplification"),
        write=_graph_keys,
    ),
    Framework(
        name="mindformers-pynative",
        title=translatable("MindFormers' PyNative trainer"),
        takes=translatable("a section of the YAML file, in PyNative mode"),
        keys=("host", "stack", "memory"),
        write=_pynative_keys,
    ),
]
