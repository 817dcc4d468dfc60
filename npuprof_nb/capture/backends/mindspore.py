"""MindSpore's profiler. Its device target decides whether the profile is one of an NPU or of the CPU."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from npuprof_nb.capture.backends.base import Backend
from npuprof_nb.capture.backends.cpu import CpuBackend
from npuprof_nb.capture.backends.npu import NpuBackend, activity_names, experimental_settings
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note

if TYPE_CHECKING:
    from npuprof_nb.capture.stepping.follower import StepFollower
    from npuprof_nb.model.options import CaptureOptions

# The options of which MindSpore's profiler has no counterpart on any target.
_TORCH_OPTIONS = ("modules", "with_modules", "with_flops", "op_attr", "record_op_args", "gc_detect_threshold")


class MindSporeBackend(Backend):
    """What both targets share. It is the value of ``--backend``, and `for_this_process` gives the one that records."""

    traits = replace(NpuBackend.traits, name="mindspore", title="MindSpore")
    order = 200
    framework = "mindspore"
    target: ClassVar[str]

    @classmethod
    def why_absent(cls, torch: Any) -> str | None:
        """Return None if MindSpore is installed, and else the remedy."""
        if sys.modules.get("mindspore") or importlib.util.find_spec("mindspore"):
            return None
        return "MindSpore is not installed. Install it, or use --backend auto."

    @classmethod
    def for_this_process(cls) -> type[Backend]:
        """Import MindSpore, and return the backend of its device target."""
        try:
            mindspore = importlib.import_module("mindspore")
        except Exception as error:  # It fails in many ways without CANN.
            raise CaptureError(
                f"MindSpore is installed but cannot be imported: {error}. On an Ascend host, source CANN's set_env.sh "
                "before starting Python."
            ) from error
        if not hasattr(mindspore.profiler, "profile"):
            raise CaptureError(f"MindSpore {mindspore.__version__} has no mindspore.profiler.profile. Upgrade it.")
        target = mindspore.get_context("device_target")
        for backend in (MindSporeOnAscend, MindSporeOnCpu):
            if backend.target == target:
                return backend
        raise CaptureError(f"MindSpore's device target is {target}, and the kit records only Ascend and CPU.")

    @classmethod
    def step_follower(cls) -> type[StepFollower]:
        """Return what ends a step after an optimizer's call, or with each call of the outermost Cell."""
        from npuprof_nb.capture.stepping.mindspore_steps import MindSporeSteps

        return MindSporeSteps

    def synchronize(self) -> None:
        """Wait for the operators that are queued."""
        from npuprof_nb.capture.backends.mindspore_profiler import wait_for_operators

        wait_for_operators()

    def rivals(self) -> list[Any]:
        """Return MindSpore's two classes of profiler."""
        from mindspore import profiler

        return [profiler.profile, profiler.Profiler]

    def versions(self) -> dict[str, str]:
        """Return the version of MindSpore."""
        return {"mindspore": str(sys.modules["mindspore"].__version__)}

    def notes(self) -> list[Note]:
        """Return notes on an operator that failed late, and on a target that changed during the capture."""
        notes: list[Note] = list(self.profiler.notes)
        target = sys.modules["mindspore"].get_context("device_target")
        if target != self.target:
            text = tr(
                "MindSpore's device target was {before} as the capture began, and then became {after}, so its "
                "work may be missing. Call mindspore.set_device before the capture.",
                before=self.target,
                after=target,
            )
            notes.append(Note("target_changed", text))
        return notes


class MindSporeOnCpu(MindSporeBackend):
    """The CPU target, where MindSpore records its operators' times and its memory pool, and nothing else."""

    traits = CpuBackend.traits
    target = "CPU"
    waits_each_step = True

    def create_profiler(self) -> Any:
        """Return a profiler that also times the steps. Its files need no parsing."""
        from mindspore import profiler

        from npuprof_nb.capture.backends.mindspore_profiler import StepTimingProfiler

        _refuse(self.options, _TORCH_OPTIONS, "MindSpore's profiler")
        _refuse(self.options, ("shapes", "stack"), "MindSpore's profiler on the CPU")
        arguments = {"activities": [profiler.ProfilerActivity.CPU], "profile_memory": self.options.preset.memory}
        return StepTimingProfiler(self.options.schedule, self.folder, self.windows, arguments)

    def device(self) -> str | None:
        """Return None, since there is no chip to name."""
        return None


class MindSporeOnAscend(MindSporeBackend):
    """The Ascend target, where each window is a folder of raw data until MindSpore's parser has read it."""

    traits = NpuBackend.traits
    target = "Ascend"
    needs_parsing = True

    def create_profiler(self) -> Any:
        """Return MindSpore's profiler, or raise where it would record nothing that can be read."""
        from npuprof_nb.capture.backends.mindspore_profiler import MindSporeProfiler
        from npuprof_nb.capture.parsing import require_msprof

        _refuse(self.options, _TORCH_OPTIONS, "MindSpore's profiler")
        require_msprof()
        if "PROFILING_MODE" in os.environ:
            raise CaptureError("MindSpore turns its profiler off while PROFILING_MODE is set. Unset it.")
        return MindSporeProfiler(self.options.schedule, self.folder, self.windows, ascend_arguments(self.options))

    def synchronize(self) -> None:
        """Wait for the work that is queued on the host, and on all streams of the NPU."""
        import mindspore

        super().synchronize()
        mindspore.runtime.synchronize()

    def device(self) -> str | None:
        """Return the name of the NPU, or None if it does not answer."""
        import mindspore

        from npuprof_nb.capture.backends.mindspore_profiler import log_printed

        with suppress(Exception), log_printed():  # Only a label, and a device in trouble must not cost the capture.
            return mindspore.hal.get_device_name(mindspore.get_current_device().device_id) or None
        return None


def ascend_arguments(options: CaptureOptions) -> dict[str, Any]:
    """Return the keywords of ``mindspore.profiler.profile`` that say what to record on Ascend."""
    from mindspore import profiler

    settings = experimental_settings(options)
    exports = [profiler.ExportType(name) for name in ("text", "db") if options.export in (name, "both")]
    return {
        "activities": [getattr(profiler.ProfilerActivity, name) for name in activity_names(options)],
        "record_shapes": options.preset.shapes,
        "with_stack": options.preset.stack,
        "profile_memory": options.preset.memory,
        "experimental_config": profiler._ExperimentalConfig(
            profiler_level=getattr(profiler.ProfilerLevel, settings["profiler_level"]),
            aic_metrics=getattr(profiler.AicoreMetrics, settings["aic_metrics"]),
            l2_cache=options.l2_cache,
            data_simplification=options.data_simplification,
            export_type=exports,
        ),
    }


def _refuse(options: CaptureOptions, names: tuple[str, ...], profiler: str) -> None:
    """Raise if one of these options was asked for."""
    from npuprof_nb.model.options import flag_name

    for name in names:
        value = getattr(options, name)
        if value is not None and value is not False:
            raise OptionError(f"{profiler} cannot record what {flag_name(name)} asks for. Drop it.")


BACKEND = MindSporeBackend
