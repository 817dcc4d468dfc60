"""The words, units and colours that all views share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pandas as pd

from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration

# Mid tones, which stand out on light and dark backgrounds and stay apart for colour-blind readers.
COLOURS = {"computing_us": "#2f7ed8", "exposed_communication_us": "#f08c1a", "free_us": "#9aa0a6"}

PHASE_COLOURS = {"forward": "#2f7ed8", "backward": "#8fc1f2", "other": "#9aa0a6"}
KIND_COLOURS = {
    "compute": "#2f7ed8",
    "communication": "#f08c1a",
    "copy": "#9b72cf",
    "step": "#d9cfee",
    "module": "#2a9d8f",
    "range": "#e3c567",
    "operator": "#8fc1f2",
    "runtime": "#9aa0a6",
    "python": "#b5d99c",
}
SERIES_COLOURS = ["#2f7ed8", "#f08c1a", "#2a9d8f", "#9b72cf", "#d9534f", "#e3c567", "#8fc1f2"]
CHANGE_COLOURS = {"slower": "#d9534f", "faster": "#2a9d8f", "noise": "#c3c7cb"}

SIMULATED = "Simulated data, not measured on hardware."
CUT_OFF = "The trace is cut off: these figures cover only what is left of it."
ON_CPU = "CPU profile: operators' self time stands in for kernels."

# Idle time outside the split is worth a remark from this share of the split.
_HOST_MARGIN = 0.25


def part_label(part: str, info: Info) -> str:
    if part == "exposed_communication_us":
        return "Exposed communication"
    if not traits_of(info.backend).has_device:
        return "In operators" if part == "computing_us" else "Between operators"
    return "Computing" if part == "computing_us" else "Free (device idle)"


def microseconds(us: float) -> str:
    return f"{us:,.3f}"


def percent(share: float) -> str:
    return "n/a" if share != share else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: object) -> str:
    """Text without the control characters that would move a terminal's cursor."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def shorten(name: object, width: int) -> str:
    """Cut out the middle of a long name, since both its start and its end tell kernels apart."""
    text = printable(name) if isinstance(name, str) else "(unknown)"
    tail = (width - 3) // 3
    return text if len(text) <= width else f"{text[: width - 3 - tail]}...{text[-tail:]}"


def short_path(path: str, width: int) -> str:
    """As many of a module path's last names as fit."""
    names = printable(path).split("/")
    tails = ("/".join(["..."] * bool(skipped) + names[skipped:]) for skipped in range(len(names)))
    return next((tail for tail in tails if len(tail) <= width), shorten(names[-1], width))


def short_names(names: Iterable[object], width: int) -> list[str]:
    """Shortened names, numbered where the cut would make two look alike."""
    seen: Counter[str] = Counter()
    shortened = []
    for name in names:
        text = shorten(name, width)
        seen[text] += 1
        shortened.append(text if seen[text] == 1 else f"{text} #{seen[text]}")
    return shortened


def caveats(info: Info) -> list[str]:
    """What every view of this profile must say."""
    applies = {SIMULATED: info.simulated, CUT_OFF: info.cut_off, ON_CPU: not traits_of(info.backend).has_device}
    return [text for text in applies if applies[text]]


def basis(info: Info, devices: int = 1) -> str:
    """What the times cover."""
    span = "whole capture" if info.steps is None else "per step" + (f", mean of {info.steps}" if info.steps > 1 else "")
    return span + (f", mean of {devices} devices" if devices > 1 else "")


def capture_facts(info: Info) -> list[str]:
    """What was captured, in a few words each."""
    found = [shorten(info.device or traits_of(info.backend).title, 80)]
    if info.rank is not None:
        found.append(f"rank {info.rank}")
    if level := info.level or (info.profiler_level and f"vendor's {info.profiler_level}"):
        found.append(shorten(level, 80))
    return [*found, "number of steps unknown" if info.steps is None else counted(info.steps, "step")]


def capture_details(info: Info) -> dict[str, str]:
    """All that is known of a capture but its metadata, which can hold the machine's environment."""
    details = {
        "Path": str(info.path),
        "Format": info.format,
        "Device": info.device or traits_of(info.backend).title,
        "Rank": info.rank,
        "Ranks in the job": info.world_size,
        "Steps": info.steps,
        "Level": info.level,
        "Vendor's level": info.profiler_level,
    } | {f"{shorten(name, 40)} version": version for name, version in list(info.versions.items())[:20]}
    return {name: shorten(str(value), 200) for name, value in details.items() if value is not None}


def info_as_data(info: Info) -> dict[str, Any]:
    return {key: value for key, value in asdict(info).items() if key != "metadata"} | {"path": str(info.path)}


def facts(summary: Summary) -> list[str]:
    info, counts = summary.info, summary.kernel_counts
    found = capture_facts(info)
    if counts:
        kernels = counted(
            counts["compute"] + counts["communication"],
            "operator call" if not traits_of(info.backend).has_device else "kernel",
        )
        found.append(kernels + (f" ({counts['communication']:,} communication)" if counts["communication"] else ""))
        if counts["copy"]:
            found.append(f"{counts['copy']:,} {'copy' if counts['copy'] == 1 else 'copies'}")
    return found


def verdict(summary: Summary) -> str:
    """One sentence on what bounds the step."""
    split, on_cpu = summary.split, not traits_of(summary.info.backend).has_device
    if split is None:
        if summary.hotspots is not None and len(summary.hotspots):
            return "What bounds the step is unknown: this profile has no usable timeline."
        if on_cpu:
            return "No kernel was recorded: no PyTorch operator ran in the profiled thread."
        return "No kernel was recorded: device data is absent from this profile."
    span = "capture" if summary.info.steps is None else "step"
    subject, doing = {
        "computing": ("Computing bounds", "operators run" if on_cpu else "the device computes"),
        "communication": ("Communication bounds", "nothing but communication runs"),
        "idle": ("Time between operators bounds", "no operator runs")
        if on_cpu
        else ("An idle device bounds", "no kernel runs"),
    }[str(summary.bound)]
    if summary.mostly_unseen and summary.host_step_us:
        return (
            f"{subject} the {span}: {'operators' if on_cpu else 'kernels'} span only {duration(split.step_us)} "
            f"of its {duration(summary.host_step_us)} on the host."
        )
    share = split.share(split.largest)
    rounded = f"{share:.0%}" if share < 0.995 or share == 1 else "over 99%"
    return f"{subject} the {span}: {doing} for {rounded} of its {duration(split.step_us)}."


def remarks(summary: Summary) -> list[str]:
    """Times that are no part of the split, but belong beside it."""
    split, host = summary.split, summary.host_step_us
    lines = []
    if split and split.overlapped_us >= 0.0005:
        lines.append(f"Another {duration(split.overlapped_us)} of communication is hidden behind computing.")
    if split and host is not None:
        stepped = summary.info.steps is not None
        line = f"On the host {'a step' if stepped else 'the capture'} takes {duration(host)}."
        if summary.unseen_idle_us > _HOST_MARGIN * split.step_us:
            work = "operator" if not traits_of(summary.info.backend).has_device else "kernel"
            line += f" The split leaves out {duration(summary.unseen_idle_us)} of that, "
            line += f"before the first {work} and after the last."
            line += " With a larger --active it shows as free time." if stepped else ""
        lines.append(line)
    return lines


def absences(not_recorded: dict[str, list[str]], info: Info) -> list[Note]:
    lines = []
    for level, things in not_recorded.items():
        line = f"Not in this profile: {', '.join(things)}."
        if info.level is None or info.level < level:
            line += f" The kit's --level {level} records {'that' if len(things) == 1 else 'these'}."
        lines.append(Note("not_recorded", line))
    return lines


def unchecked(needs: dict[str, str]) -> list[Note]:
    return [
        Note(
            "not_checked",
            f"Not checked without the data of {need}: {', '.join(rule for rule in needs if needs[rule] == need)}.",
        )
        for need in dict.fromkeys(needs.values())
    ]


def findings(table: pd.DataFrame | None) -> list[dict[str, str]]:
    rows = [] if table is None else table.fillna({"where": ""}).to_dict("records")
    rows = [row | {key: shorten(row[key], 1000) for key in ("finding", "action", "where")} for row in rows]
    return [row | {"stake": f"Up to {duration(row['at_stake_us'])}." if row["at_stake_us"] > 0 else ""} for row in rows]
