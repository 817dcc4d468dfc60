"""The folders of an Ascend capture, which both capturing and reading go by."""

from __future__ import annotations

from pathlib import Path

OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"
MSPROF_FOLDER = "mindstudio_profiler_output"
MINDSPORE_SUFFIX = "_ascend_ms"


def is_raw_capture(folder: Path) -> bool:
    """Return whether a folder holds what torch_npu or MindSpore writes before it parses a device's data."""
    if is_mindspore_cpu_capture(folder):
        return False
    return (folder / "FRAMEWORK").is_dir() or any(path.is_dir() for path in folder.glob("PROF_*"))


def is_framework_capture(folder: Path) -> bool:
    """Return whether torch_npu or MindSpore made this folder, rather than msprof alone."""
    by_name = folder.name.endswith(("_ascend_pt", MINDSPORE_SUFFIX))
    return by_name or (folder / "FRAMEWORK").is_dir() or any(folder.glob("profiler_info*.json"))


def is_mindspore_cpu_capture(folder: Path) -> bool:
    """Return whether MindSpore made this folder on its CPU target, where it has the name of one made on Ascend.

    One made on Ascend can hold the same files, for operators that fell back to the CPU, but it also holds others.
    """
    framework = folder / "FRAMEWORK"
    if not framework.is_dir() or any(folder.glob("PROF_*")) or any(folder.glob("profiler_info*.json")):
        return False
    if any(folder.glob(f"{OUTPUT_FOLDER}/*.csv")) or any(folder.glob(f"{OUTPUT_FOLDER}/*.db")):
        return False
    names = [file.name for file in framework.glob("[!.]*")]
    if not names:
        return folder.name.endswith(MINDSPORE_SUFFIX)
    return all(name.startswith("cpu_") for name in names)
