"""The words, units and colours that all views share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pandas as pd

from npuprof_nb.analysis.steps.whole import SERVING_PHASES
from npuprof_nb.model.audit import Audit
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.units import duration

# Mid tones, which stand out on light and dark backgrounds and stay apart for colour-blind readers.
COLOURS = {"computing_us": "#2f7ed8", "exposed_communication_us": "#f08c1a", "free_us": "#9aa0a6"}

PHASE_COLOURS = {"forward": "#2f7ed8", "recompute": "#8e6bbf", "backward": "#8fc1f2", "other": "#9aa0a6"}
STEP_PHASE_COLOURS = {"prefill": "#f2a49f", "mixed": "#c9a7eb", "decode": "#93d6c9"}
ROLE_COLOURS = {
    "attention": "#2f7ed8",
    "attention projection": "#8fc1f2",
    "mlp": "#2a9d8f",
    "experts": "#9b72cf",
    "norm": "#e3c567",
    "communication": "#f08c1a",
    "other": "#9aa0a6",
}
LAYER_KIND_COLOURS = ["#93d6c9", "#c9a7eb", "#f2a49f", "#e3c567", "#2a9d8f", "#9b72cf"]
KIND_COLOURS = {
    "compute": "#2f7ed8",
    "communication": "#f08c1a",
    "copy": "#9b72cf",
    "step": "#d9cfee",
    **STEP_PHASE_COLOURS,
    "layer": "#d8c3a5",
    "module": "#2a9d8f",
    "range": "#e3c567",
    "operator": "#8fc1f2",
    "runtime": "#9aa0a6",
    "python": "#b5d99c",
}
SERIES_COLOURS = ["#2f7ed8", "#f08c1a", "#2a9d8f", "#9b72cf", "#d9534f", "#e3c567", "#8fc1f2"]
CHANGE_COLOURS = {"slower": "#d9534f", "faster": "#2a9d8f", "noise": "#c3c7cb"}

SIMULATED = translatable("Simulated data, not measured on hardware.")
CUT_OFF = translatable("The trace is cut off: these figures cover only what is left of it.")
ON_CPU = translatable("CPU profile: operators' self time stands in for kernels.")

_PART_LABELS = {
    "computing_us": translatable("Computing"),
    "exposed_communication_us": translatable("Exposed communication"),
    "free_us": translatable("Free (device idle)"),
}
_CPU_PART_LABELS = _PART_LABELS | {
    "computing_us": translatable("In operators"),
    "free_us": translatable("Between operators"),
}
_ELLIPSIS = "..."
_NEEDLESS_PREFIXES = ("nn.Module: ", "autograd::engine::evaluate_function: ", "void ")

# Text from a profile's files can be of any length, and a page must stay bounded. Widths are in characters.
TOOLTIP_WIDTH = 400
_FACT_WIDTH = 80
_DETAIL_WIDTH = 200
_FINDING_WIDTH = 1000
_SOFTWARE_NAME_WIDTH = 40
_MOST_VERSIONS = 20

_HALF_A_NANOSECOND_US = 0.0005
_ROUNDS_TO_ONE_US = 0.995


def part_label(part: str, info: Info) -> str:
    """Return the name of a part of the split, such as ``free_us``."""
    if traits_of(info.backend).has_device:
        return tr(_PART_LABELS[part])
    return tr(_CPU_PART_LABELS[part])


def microseconds(us: float) -> str:
    """Return a time without its unit: to one decimal, or below a microsecond to two significant digits."""
    if _HALF_A_NANOSECOND_US < abs(us) < _ROUNDS_TO_ONE_US:
        return f"{us:.2g}"
    return f"{us:,.1f}"


def percent(share: float) -> str:
    """Return a share as a percentage, or ``n/a`` where it is unknown."""
    if math.isnan(share):
        return "n/a"
    return f"{share:.1%}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, as in ``3 steps``. Give `plural` where adding an s would be wrong."""
    one, many = "{count:,} " + noun, "{count:,} " + (plural or f"{noun}s")
    return tr_count(count, one, many)


def printable(text: object) -> str:
    """Return text with spaces in place of the control characters that would move a terminal's cursor."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def shorten(name: object, width: int) -> str:
    """Cut out the middle of a long name, since both its start and its end tell kernels apart."""
    text = "(unknown)"
    if isinstance(name, str):
        text = printable(name)
    if len(text) <= width:
        return text
    room = width - len(_ELLIPSIS)
    tail = room // 3
    return text[: room - tail] + _ELLIPSIS + text[-tail:]


def bare_name(name: str) -> str:
    """Return the name of an event or a kernel without the beginning that many others share."""
    for prefix in _NEEDLESS_PREFIXES:
        name = name.removeprefix(prefix)
    return name


def short_path(path: str, width: int) -> str:
    """Return as many of a module path's last names as fit."""
    whole = printable(path)
    if len(whole) <= width:
        return whole
    names = whole.split("/")
    for skipped in range(1, len(names)):
        tail = "/".join([_ELLIPSIS, *names[skipped:]])
        if len(tail) <= width:
            return tail
    return shorten(names[-1], width)


def short_names(names: Iterable[object], width: int) -> list[str]:
    """Shorten names, and number those that the cut would make look alike."""
    seen: Counter[str] = Counter()
    shortened = []
    for name in names:
        text = shorten(name, width)
        seen[text] += 1
        if seen[text] > 1:
            text += f" #{seen[text]}"
        shortened.append(text)
    return shortened


def caveats(info: Info, *, shows_times: bool = True) -> list[str]:
    """Return what every view of this profile must say. One of memory alone `shows_times` of no kernel."""
    lines = []
    if info.simulated:
        lines.append(tr(SIMULATED))
    if info.cut_off:
        lines.append(tr(CUT_OFF))
    if shows_times and not traits_of(info.backend).has_device:
        lines.append(tr(ON_CPU))
    return lines


def reasons(audit: Audit, status: str) -> str:
    """Return the first two reasons for the outcomes of this status as one clause, which is empty if there is none."""
    distinct = dict.fromkeys(each.reason for each in audit.problems if each.status == status)
    first, second, *_ = [*distinct, "", ""]
    if second:
        return tr("{reason} and {other_reason}", reason=first, other_reason=second)
    return first


def step_or_capture(info: Info) -> str:
    """Return what the split divides: ``step``, or ``capture`` where the number of steps is unknown.

    It is English in every language, since it is also data. Give it to `tr` where it is shown.
    """
    if info.steps is None:
        return translatable("capture")
    return translatable("step")


def the_whole(info: Info, phase: str | None = None) -> str:
    """Return what a verdict is about, as in ``the step``, ``the decode step`` or ``the capture``."""
    if phase is not None:
        return tr("the {phase} step", phase=phase)
    if info.steps is None:
        return tr("the capture")
    return tr("the step")


def basis(info: Info, devices: int = 1, phase: str | None = None) -> str:
    """Return what the times cover, as in ``per step, mean of 3``. A `phase` of serving is named."""
    step = f"{phase} step" if phase in SERVING_PHASES else "step"
    if info.steps is None:
        text = tr("whole capture")
    elif info.steps > 1:
        text = tr("per {step}, mean of {steps}", step=step, steps=info.steps)
    else:
        text = tr("per {step}", step=step)
    if devices > 1:
        text = tr("{basis}, mean of {devices} devices", basis=text, devices=devices)
    return text


def in_phase(phase: str | None) -> str:
    """Return the end of a title that names a phase of serving, as in `` in decode steps``, or else nothing."""
    if phase in SERVING_PHASES:
        return tr(" in {phase} steps", phase=phase)
    return ""


def typical_layer_title(table: pd.DataFrame) -> str:
    """Return the title of a typical layer's table, which says of which layers it is typical."""
    about = table.attrs
    title = tr("A typical {kind} layer, of {layers:,}", kind=about["kind"], layers=about["layers"])
    return title + in_phase(about["phase"])


def capture_facts(info: Info) -> list[str]:
    """Return the name, device, rank, level and steps of a capture, in a few words each."""
    facts = [shorten(_device_name(info), _FACT_WIDTH)]
    if info.name:
        facts.insert(0, f'"{shorten(info.name, _FACT_WIDTH)}"')
    if info.rank is not None:
        facts.append(f"rank {info.rank}")
    if info.level:
        facts.append(shorten(info.level, _FACT_WIDTH))
    elif info.profiler_level:
        facts.append(shorten(tr("vendor's {level}", level=info.profiler_level), _FACT_WIDTH))
    if info.steps is None:
        facts.append(tr("number of steps unknown"))
    else:
        facts.append(counted(info.steps, "step"))
    return facts


def capture_details(info: Info) -> dict[str, str]:
    """Return all that is known of a capture but its metadata, which can hold the machine's environment."""
    details = {
        tr("Name"): info.name,
        tr("Path"): str(info.path),
        tr("Format"): info.format,
        tr("Device"): _device_name(info),
        "Rank": info.rank,
        tr("Ranks in the job"): info.world_size,
        tr("Steps"): info.steps,
        tr("Level"): info.level,
        tr("Vendor's level"): info.profiler_level,
    }
    for software, version in list(info.versions.items())[:_MOST_VERSIONS]:
        details[tr("{software} version", software=shorten(software, _SOFTWARE_NAME_WIDTH))] = version
    return {name: shorten(str(value), _DETAIL_WIDTH) for name, value in details.items() if value is not None}


def info_as_data(info: Info) -> dict[str, Any]:
    """Return the fields of an Info, but for its metadata and origin, as values that JSON can hold."""
    fields = asdict(info)
    del fields["metadata"], fields["origin"]
    fields["path"] = str(info.path)
    return fields


def findings(table: pd.DataFrame | None) -> list[dict[str, str]]:
    """Return the rows of a table of findings for a page, each with its gain or its bound in words under ``stake``."""
    if table is None:
        return []
    rows = table.fillna({"where": ""}).to_dict("records")
    for row in rows:
        for column in ("finding", "action", "where"):
            row[column] = shorten(row[column], _FINDING_WIDTH)
        row["stake"] = _stake(row["gain_us"], row["at_stake_us"])
    return rows


def _stake(gain_us: float, at_stake_us: float) -> str:
    """Word a finding's expected gain, or its bound where it has none. Either is NaN where it is unknown."""
    if gain_us > 0:
        return tr("Gains about {gain}.", gain=duration(gain_us))
    if gain_us <= 0:
        return tr("Gains nothing while other work bounds the step.")
    if at_stake_us > 0:
        return tr("Up to {bound}.", bound=duration(at_stake_us))
    return ""


def _device_name(info: Info) -> str:
    return info.device or traits_of(info.backend).title
