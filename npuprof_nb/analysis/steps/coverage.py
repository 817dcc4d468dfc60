"""What a profile lacks or hides, judged from its data and never from its level."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from npuprof_nb.analysis.device.counters import impossible_counters
from npuprof_nb.analysis.steps.flaws import START_UNSEEN, UNUSED_DEVICE
from npuprof_nb.analysis.steps.whole import Steps
from npuprof_nb.model import needs, received
from npuprof_nb.model.backends import KNOWN_BACKENDS, traits_of
from npuprof_nb.model.columns import factorized, reals_of, totals_by_code
from npuprof_nb.model.info import SNAPSHOT_FORMAT, Info
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable
from npuprof_nb.model.needs import Need
from npuprof_nb.model.notes import Note, ran_in_a_graph
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.recordable import bare_profiler
from npuprof_nb.model.units import duration

_NO_KERNELS = translatable(
    "No kernel was recorded. Check that the model is on the profiled device. Work in a subprocess, such as "
    "`!python train.py`, is not recorded: use %npu_run for that. On the CPU, neither is work in another thread."
)
_NO_KERNELS_OF_MINDSPORE = translatable(
    "No kernel was recorded. Check that MindSpore ran on the profiled device. Work in a subprocess, such as "
    "`!python train.py`, is not recorded: use npuprof_nb.record in that script."
)
_NO_KERNEL_TABLE = translatable(
    "No kernels are among the files: no kernel_details.csv, and no trace with device activity. Other tables may load."
)
_COUNTER_COLUMNS = r"^(ai[cv]_|aicore_time)|_ratio$"
_MOST_LISTED = 6
_NAMED_BY = {"step": translatable("step {number}"), "device": translatable("device {number}")}


def no_kernels(info: Info) -> Note:
    """Return the note on a capture without kernels, with a remedy that serves its framework and its reader."""
    if info.format == SNAPSHOT_FORMAT:
        own = tr("For times, capture with %%npu_profile.")
        text = sentences(tr("A snapshot holds only memory."), own_or_asked(info, own, received.PROFILE_OF_THE_RUN))
    elif info.origin.is_received:
        text = sentences(tr("No kernel was recorded."), received.ask_for(tr(received.ANOTHER)))
    elif "mindspore" in info.versions:
        text = tr(_NO_KERNELS_OF_MINDSPORE)
    else:
        text = tr(_NO_KERNELS)
    return Note("no_kernels", text)


def no_kernel_table() -> Note:
    """Return the note on files from elsewhere, among which none lists kernels."""
    return Note("no_kernel_files", tr(_NO_KERNEL_TABLE))


def not_recorded(info: Info, kernels: pd.DataFrame | None, recorded: set[str]) -> dict[str, Need]:
    """Return the name and the kind of each thing that is absent. `recorded` is what the source says it has."""
    absent = {}
    if not bare_profiler(info):  # No level records these there.
        if "host" not in recorded:
            absent[translatable("host operators")] = needs.HOST
        if kernels is not None and len(kernels):
            absent |= _absent_from_kernels(info, kernels)
        if "stacks" not in recorded:
            absent[translatable("call stacks")] = needs.STACKS
    if "memory" not in recorded:
        absent[translatable("memory")] = needs.MEMORY
    return absent


def _absent_from_kernels(info: Info, kernels: pd.DataFrame) -> dict[str, Need]:
    absent = {}
    if kernels["input_shapes"].isna().all():
        absent[translatable("shapes")] = needs.SHAPES
    if info.steps is not None and kernels["step"].isna().all():
        absent[translatable("step ids")] = needs.STEP_IDS
    if traits_of(info.backend).runs_on_cann:
        if kernels.loc[kernels["kind"] == "compute", "core"].isna().all():
            absent[translatable("core types")] = needs.CORES
        if kernels.filter(regex=_COUNTER_COLUMNS).isna().all(axis=None):
            absent[translatable("hardware counters")] = needs.COUNTERS
    return absent


def backend_notes(info: Info) -> list[Note]:
    """Return a note if this release does not know the backend that made the profile."""
    if info.backend in KNOWN_BACKENDS:
        return []
    text = tr(
        "This release does not know the backend {backend!r}, so only the rules for any accelerator were checked. "
        "A later release may know it.",
        backend=info.backend,
    )
    return [Note("unknown_backend", text)]


def kernel_notes(info: Info, kernels: pd.DataFrame, steps: Steps) -> list[Note]:
    """Return what a reader of per-step figures must know about these kernels."""
    notes = [
        _note_on_kernels_outside_steps(info, kernels, steps),
        _note_on_repeated_kernels(kernels),
        _note_on_impossible_counters(kernels),
        _note_on_graph_replay(info, kernels),
        _note_on_fused_communication(kernels),
    ]
    return [note for note in notes if note is not None]


def outside_steps(kernels: pd.DataFrame, steps: Steps) -> pd.Series:
    """Return the durations of the kernels that the figures per step do not cover. Copies do not count."""
    return kernels.loc[~steps.in_any_phase.covers(kernels) & (kernels["kind"] != "copy"), "duration_us"]


def _note_on_kernels_outside_steps(info: Info, kernels: pd.DataFrame, steps: Steps) -> Note | None:
    durations = outside_steps(kernels, steps)
    if durations.empty:
        return None
    count = len(durations)
    if traits_of(info.backend).has_device:
        what = tr_count(count, "{count:,} kernel", "{count:,} kernels")
    else:
        what = tr_count(count, "{count:,} operator call", "{count:,} operator calls")
    return Note(
        "outside_steps",
        tr(
            "{what}, {time} in all, ran outside every whole step. Tables include them, and per-step figures do not.",
            what=what,
            time=duration(durations.sum()),
        ),
    )


def step_notes(info: Info, steps: Steps) -> Iterator[Note]:
    """Yield which steps and devices the means leave out, and what of the others cannot be seen."""
    if len(steps.in_any_phase.averaged) < len(steps.rows):
        yield from _notes_on_flaws(steps)
    if not steps.has_ids:
        return
    if steps.serves and len(unknown := steps.rows[steps.rows["complete"] & steps.rows["phase"].isna()]):
        yield Note(
            "phase_unknown",
            tr("Left out of the means, as its phase is unknown: {steps}.", steps=_listed("step", unknown)),
        )
    if steps.are_inferred:
        yield Note(
            "steps_inferred", tr("The steps have no marks of the profiler's. They were inferred, and numbered from 0.")
        )
    if steps.serves and (unrecorded_us := steps.unrecorded_us[steps.rows["complete"]].max()) > 0:
        yield Note(
            "latency_without_wait",
            tr(
                "The latency and throughput of serving leave out {time} in which the first step was queued behind "
                "work from before the capture.",
                time=duration(unrecorded_us),
            ),
        )
    if empty := _count_empty(steps.averaged):
        yield Note(
            "empty_steps",
            tr(
                "{empty} of the {steps} steps ran no kernel, which lowers the means. prof.step() belongs at the end "
                "of an iteration.",
                empty=empty,
                steps=steps.count,
            ),
        )
    # Only a capture of the kit's own has a level, and with it a count of steps that does not come from the kernels.
    if info.level and info.steps and (unlisted := info.steps - steps.rows["step"].nunique()) > 0:
        yield Note(
            "empty_steps",
            tr(
                "{empty} of the {steps} steps ran no kernel, and are left out. prof.step() belongs at the end of an "
                "iteration.",
                empty=unlisted,
                steps=info.steps,
            ),
        )
    if not steps.averaged["start_is_seen"].to_numpy().all():
        yield Note(
            "host_times_unseen",
            tr(
                "What the device did before its first kernel was not recorded, so the first step's free time may be "
                "more."
            ),
        )
    elif steps.count == 1 and (steps.averaged["source"] == "kernels").all():
        yield Note(
            "host_times_unseen",
            tr("What the host did after the step's last kernel was not recorded, so the free time may be more."),
        )


def _notes_on_flaws(steps: Steps) -> Iterator[Note]:
    left_out = steps.rows.drop(steps.in_any_phase.averaged.index)
    for flaw, rows in left_out.groupby("flaw", sort=False):
        if flaw == UNUSED_DEVICE:
            yield Note(
                "device_unused",
                tr("Left out of the means, as next to idle: {devices}.", devices=_listed("device", rows)),
            )
        elif flaw == START_UNSEEN and steps.are_inferred:  # It is so for nearly every server.
            text = tr(
                "Left out of the means, as the time before its first kernel is unknown: {steps}.",
                steps=_listed("step", rows),
            )
            yield Note("first_step_untimed", text)
        else:
            yield Note(
                "incomplete_steps",
                tr("Left out of the means, as it {flaw}: {steps}.", flaw=tr(str(flaw)), steps=_listed("step", rows)),
            )


def _count_empty(rows: pd.DataFrame) -> int:
    """Return the number of step ids that have no busy time on any device."""
    codes, _ = factorized(rows["step"])
    busy_us = reals_of(rows["step_us"]) - reals_of(rows["free_us"])
    of_each_step_us = totals_by_code(codes, busy_us)[:-1]
    return int((of_each_step_us == 0).sum())


def _listed(column: str, rows: pd.DataFrame) -> str:
    """Return the ids in a column as ``step 3`` or ``step 3, step 9``."""
    ids = rows[column].unique()
    text = listed(tr(_NAMED_BY[column], number=each) for each in ids[:_MOST_LISTED])
    if len(ids) > _MOST_LISTED:
        return tr("{some} and {more:,} more", some=text, more=len(ids) - _MOST_LISTED)
    return text


def _note_on_repeated_kernels(kernels: pd.DataFrame) -> Note | None:
    shares_its_start = kernels["start_ns"].duplicated(keep=False) & kernels["start_ns"].notna()
    candidates = kernels.loc[shares_its_start, ["start_ns", "name", "device", "stream", "duration_us"]]
    repeated = int(candidates.duplicated().sum())
    if repeated == 0:
        return None
    return Note(
        "repeated_kernels",
        tr_count(
            repeated,
            "{count:,} kernel row repeats another exactly, and counts twice in the hotspots. Was a file pasted twice?",
            "{count:,} kernel rows repeat another exactly, and count twice in the hotspots. Was a file pasted twice?",
        ),
    )


def _note_on_impossible_counters(kernels: pd.DataFrame) -> Note | None:
    impossible = int(impossible_counters(kernels).sum())
    if impossible == 0:
        return None
    return Note(
        "impossible_counters",
        tr_count(
            impossible,
            "{count:,} kernel has impossible counters, such as a ratio above 1. Its bound is left unknown.",
            "{count:,} kernels have impossible counters, such as a ratio above 1. Their bound is left unknown.",
        ),
    )


def _note_on_graph_replay(info: Info, kernels: pd.DataFrame) -> Note | None:
    if "model_id" not in kernels:
        return None
    replayed = int(kernels["model_id"].notna().sum())
    if replayed == 0:
        return None
    note = ran_in_a_graph(replayed)
    return received.for_a_recipient(note) if info.origin.is_received else note


def _note_on_fused_communication(kernels: pd.DataFrame) -> Note | None:
    durations = kernels.loc[kernels["category"] == "fused communication", "duration_us"]
    if durations.empty:
        return None
    return Note(
        "fused_communication",
        tr_count(
            len(durations),
            "{count:,} fused kernel, {time} in all, also communicates. It counts as computing, as it does for the "
            "vendor.",
            "{count:,} fused kernels, {time} in all, also communicate. They count as computing, as they do for the "
            "vendor.",
            time=duration(durations.sum()),
        ),
    )
