"""MindSpeed-LLM's flags, and the section of MindSpeed-MM's tools.json. Both pass them on to torch_npu."""

from __future__ import annotations

import json

from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.views.snippets.request import ARRAY_IN_USE, DEFAULT_METRICS, Framework, Request, Snippet, bash_array

_ALL_RANKS = [-1]


def _llm_flags(request: Request) -> Snippet:
    """Return the flags of pretrain_gpt.py and its like. Its iterations count from 1, and the end is not recorded."""
    options, preset = request.options, request.preset
    if options.export == "both":
        raise OptionError(tr("MindSpeed-LLM exports one kind of file. Choose --export text or --export db."))
    (steps,) = request.windows(warmup=1)
    request.note_limits_of_torch_npu(steps)
    request.notes.append(tr("When you resume from a checkpoint, add its iteration to both steps."))
    lines: list[list[object]] = [
        ["--profile"],
        ["--profile-step-start", steps.start + 1],
        ["--profile-step-end", steps.stop + 1],
        ["--profile-ranks", *(request.ranks or _ALL_RANKS)],
        ["--profile-level", f"level{request.level_number}"],
        ["--profile-export-type", options.export],
    ]
    switches = {
        "--profile-with-cpu": preset.host,
        "--profile-record-shapes": preset.shapes,
        "--profile-with-stack": preset.stack,
        "--profile-with-memory": preset.memory,
        "--profile-data-simplification": options.data_simplification,
    }
    lines += [[flag] for flag, is_on in switches.items() if is_on]
    lines.append(["--profile-save-path", request.folder])
    where = tr("In the launch script. Add {array} to the arguments of pretrain_gpt.py or its like.", array=ARRAY_IN_USE)
    return request.answer("bash", where, bash_array("PROFILE_ARGS", lines))


def _mm_section(request: Request) -> Snippet:
    """Return the section with every key, since each is read. Its steps count from 0, and the end is not recorded."""
    preset = request.preset
    (steps,) = request.windows()
    request.note_limits_of_torch_npu(steps)
    section = {
        "enable": True,
        "profile_type": "static",
        "ranks": request.ranks or _ALL_RANKS,
        "static_param": {
            "level": f"level{request.level_number}",
            "with_stack": preset.stack,
            "with_memory": preset.memory,
            "record_shapes": preset.shapes,
            "with_cpu": preset.host,
            "save_path": request.folder,
            "start_step": steps.start,
            "end_step": steps.stop,
            "data_simplification": request.options.data_simplification,
            "aic_metrics_type": request.metrics,
            "analyse_flag": True,
        },
        "dynamic_param": {"config_path": ""},
    }
    where = tr('In the file that --mm-tool names (mindspeed_mm/tools/tools.json), replace "profile" and keep the rest.')
    return request.answer("json", where, json.dumps({"profile": section}, indent=4, ensure_ascii=False))


FRAMEWORKS = [
    Framework(
        name="mindspeed-llm",
        title="MindSpeed-LLM",
        takes=translatable("flags of its Megatron backend"),
        keys=("host", "shapes", "stack", "memory", "export", "data_simplification"),
        write=_llm_flags,
    ),
    Framework(
        name="mindspeed-mm",
        title="MindSpeed-MM",
        takes=translatable("a section of tools.json"),
        keys=("host", "shapes", "stack", "memory", "data_simplification"),
        metrics=(DEFAULT_METRICS, "ArithmeticUtilization"),
        write=_mm_section,
    ),
]
