"""The folders of an Ascend capture, which both capturing and reading go by."""

from __future__ import annotations

from pathlib import Path

OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"
MSPROF_FOLDER = "mindstudio_profiler_output"


def is_raw_capture(folder: Path) -> bool:
    """Return whether a folder holds what torch_npu writes before it parses."""
    return (folder / "FRAMEWORK").is_dir() or any(path.is_dir() for path in folder.glob("PROF_*"))
