"""TF Adapter's options for TensorFlow 1.15 and 2, which the Rec SDK's models use too. They leave raw msprof data."""

from __future__ import annotations

import json
import shlex

from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.options import METRICS
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.views.snippets.request import Framework, Request, Snippet

_METRICS_OF_THE_CLASS = [group for group in METRICS if group != "MemoryAccess"]
_RUN = "sess.run(train_op)"


def _version_1(request: Request) -> Snippet:
    """Return the session's options, which record the whole run, or for a schedule a loop with the Profiler class."""
    if request.options.schedule is not None:
        return _loop_with_profiler(request, request.options.schedule)
    lines = [
        "import json",
        "",
        *_options_as_json(request),
        'custom_op.parameter_map["profiling_mode"].b = True',
        'custom_op.parameter_map["profiling_options"].s = profiling_options.encode()',
    ]
    return _answer(request, tr('Where the session\'s config gets its custom_op, the one named "NpuOptimizer".'), lines)


def _version_2(request: Request) -> Snippet:
    """Return npu_device's global options, which record the whole run."""
    schedule = request.options.schedule
    if schedule is not None:
        if schedule.repeat == 0:
            raise OptionError(tr("npu_device records the whole run, so --repeat 0 cannot apply. Give no schedule."))
        request.notes.append(
            tr(
                "npu_device records the whole run, so the schedule is left out. "
                "End the run after {steps} steps, and narrow the profile with select(steps=...).",
                steps=schedule.steps_needed,
            )
        )
    lines = [
        "import json",
        "import npu_device",
        "",
        *_options_as_json(request),
        "npu_device.global_options().profiling_config.enable_profiling = True",
        "npu_device.global_options().profiling_config.profiling_options = profiling_options",
    ]
    return _answer(request, tr("Before the call of npu_device.open()."), lines)


def _rec_sdk(request: Request) -> Snippet:
    """Return what TensorFlow 1.15 takes, since the Rec SDK runs sessions under either version."""
    request.notes.append(tr("This is for Rec SDK TensorFlow. A model of Rec SDK Torch needs only `npuprof run`."))
    return _version_1(request)


def _options_as_json(request: Request) -> list[str]:
    """Return the lines that put the options' JSON in the variable ``profiling_options``."""
    detail = f"l{min(request.level_number, 1)}"
    # Two keys name the same switch, and each is on at l1 unless it is given.
    options = {"output": request.folder, "training_trace": "on", "task_trace": detail, "task_time": detail}
    options |= {"fp_point": "", "bp_point": ""}
    if request.level_number >= 1:
        options |= {"hccl": "on", "aic_metrics": request.metrics}
    if request.level_number >= 2:
        options |= {"aicpu": "on", "runtime_api": "on"}
    if request.options.l2_cache:
        options["l2"] = "on"
    entries = [f"    {_literal(key)}: {_literal(value)}," for key, value in options.items()]
    return ["profiling_options = json.dumps({", *entries, "}, ensure_ascii=False)"]


def _loop_with_profiler(request: Request, schedule: Schedule) -> Snippet:
    """Return a training loop whose recorded steps run within TF Adapter's Profiler."""
    if schedule.repeat == 0:
        raise OptionError(tr("This loop needs the number of windows, so --repeat 0 cannot apply. Give that number."))
    request.require_metrics_among(_METRICS_OF_THE_CLASS)
    _note_limits_of_the_class(request, schedule)
    arguments = f'level="L{request.level_number}"'
    if request.level_number >= 1:
        arguments += f", aic_metrics={_literal(request.metrics)}"
    window = [
        f"with profiler.Profiler({arguments}, output_path=output_path):",
        *_indented(_steps(schedule.active)),
    ]
    lead = schedule.wait + schedule.warmup
    other_import = tr("Under TensorFlow 2: {code}", code="from npu_device.compat.v1.npu_init import *")
    lines = [
        "import os",
        f"from npu_bridge.npu_init import *  # {other_import}",
        "",
        f"output_path = {_literal(request.folder)}",
        "os.makedirs(output_path, exist_ok=True)",
    ]
    if schedule.repeat == 1:
        lines += [*_steps(schedule.skip_first + lead), *window]
    else:
        lines += [*_steps(schedule.skip_first), f"for _ in range({schedule.repeat}):"]
        lines += _indented([*_steps(lead), *window])
    where = tr("Imports at the top, and the rest in the session. {call} stands for one step.", call=_RUN)
    return _answer(request, where, lines)


def _note_limits_of_the_class(request: Request, schedule: Schedule) -> None:
    notes = request.notes
    notes.append(
        tr(
            "A schedule needs a loop of sess.run, with profiling_mode and PROFILING_MODE off. "
            "For an Estimator or Keras, give no schedule. With iterations_per_loop, each sess.run is that many steps."
        )
    )
    if schedule.warmup:
        notes.append(
            tr("The Profiler class has no warm-up, so those steps are skipped. The recorded steps stay the same.")
        )
    if schedule.repeat > 1:
        notes.append(tr("Each window is a capture of its own. Opening the folder lists them, to choose from."))
    if request.options.l2_cache:
        notes.append(tr("Left out, since the Profiler class has no argument for it: --l2-cache."))


def _answer(request: Request, where: str, lines: list[str]) -> Snippet:
    if request.preset.host:
        request.notes.append(tr("Of the host, CANN's calls are recorded, and not TensorFlow's own operators."))
    if isinstance(request.options.ranks, tuple):
        request.notes.append(tr("There is no key for --ranks: every process that runs these lines records."))
    folder = shlex.quote(request.folder)
    comment = tr("Or cluster, for several cards")
    commands = [f"msprof --export=on --output={folder}", f"npuprof summary {folder}  # {comment}"]
    return request.answer("python", where, "\n".join(lines), commands)


def _steps(count: int) -> list[str]:
    if count == 0:
        return []
    return [f"for _ in range({count}):", f"    {_RUN}"]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _literal(text: str) -> str:
    """Return a printable text as Python's source, in double quotes."""
    return json.dumps(text, ensure_ascii=False)


FRAMEWORKS = [
    Framework(
        name="tensorflow",
        title="TF Adapter",
        takes=translatable("Python for a session, under TensorFlow 1.15 (npu_bridge) or compat.v1"),
        aliases=("tf", "tf1", "tf1.15", "tensorflow1", "tensorflow1.15", "tf-adapter", "npu_bridge"),
        keys=("l2_cache",),
        metrics=METRICS,
        write=_version_1,
    ),
    Framework(
        name="tensorflow2",
        title="TF Adapter",
        takes=translatable("Python for TensorFlow 2 (npu_device)"),
        aliases=("tf2", "tf2.x", "tensorflow2.x", "npu_device"),
        keys=("l2_cache",),
        metrics=METRICS,
        write=_version_2,
    ),
    Framework(
        name="rec-sdk",
        title="Rec SDK",
        takes=translatable("Python for the session of a Rec SDK TensorFlow model"),
        aliases=("mx_rec",),
        keys=("l2_cache",),
        metrics=METRICS,
        write=_rec_sdk,
    ),
]
