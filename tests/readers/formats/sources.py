"""What the readers' tests share: a profile's source, and an Ascend trace from its spans."""

import json

from npuprof_nb.readers.discovery.locate import open_source
from npuprof_nb.readers.format import ReadOptions
from tests.builders import span

HARDWARE, HCCL, OVERLAP, CANN = 3, 11, 12, 2
_PROCESSES = {HARDWARE: "Ascend Hardware", HCCL: "HCCL", OVERLAP: "Overlap Analysis", CANN: "CANN"}
COLLECTIVES_TRACK = 70000


def source(path, rank=None):
    return open_source(path, rank, ReadOptions())


def left_out(opened):
    """The count of the tasks that are left out, by effect."""
    table = opened.table("left_out", missing_ok=True)
    if table is None:
        return {}
    return table.groupby("effect")["count"].sum().to_dict()


def note_codes(opened, *tables):
    for name in tables or ("kernels", "events"):
        opened.table(name, missing_ok=True)
    return {note.code for note in opened.notes()}


def on_hardware(name, ts, dur, task_type="AI_CORE"):
    return span(None, name, ts, dur, tid=2, pid=HARDWARE, **{"Task Type": task_type})


def ascend_trace(path, spans):
    names = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for pid, name in _PROCESSES.items()
    ]
    track = {"pid": HCCL, "tid": COLLECTIVES_TRACK, "args": {"name": "Communication Kernel"}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([*names, {"ph": "M", "name": "thread_name", **track}, *spans]))
    return path
