"""When each step of a window began and ended, which the kit stores where the profiler marks no steps itself.

Users keep these files. A new field needs a default, and any other change a new version and a migration.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.files import read_versioned_json

STEP_TIMES_FILE = "npuprof_steps.json"
VERSION = 1
_Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class StepTime(msgspec.Struct):
    """One step, in nanoseconds since the epoch."""

    step: _Whole
    start_ns: _Whole
    end_ns: _Whole


def write_step_times(folder: Path, steps: list[StepTime]) -> None:
    """Store the steps' times in their window's folder."""
    (folder / STEP_TIMES_FILE).write_bytes(msgspec.json.encode({"format_version": VERSION, "steps": steps}) + b"\n")


def read_step_times(path: Path) -> list[StepTime]:
    """Return the steps in a file. One that is damaged or too new raises ReadError."""
    content = read_versioned_json(path, VERSION)
    try:
        return msgspec.convert(content.get("steps"), list[StepTime])
    except msgspec.ValidationError as error:
        raise ReadError(f"{path} is damaged ({error}). Move it away to load the capture without steps.") from error
