"""Made-up logs of watched runs, written as the format's description says and not by the kit's own writer."""

import json

import numpy as np

COLUMNS = [
    *("step", "start_ns", "step_ns", "device_ns", "data_ns", "gc_ns", "wait_ns", "cpu_ns", "preempted_ns"),
    *("allocated_bytes", "reserved_bytes", "host_bytes", "marks"),
]
BEGAN_NS = 1_700_000_000 * 10**9
EVALUATION, CHECKPOINT, NEW_EPOCH, PROFILED, COMPILED, ALLOCATOR_RETRY = 1, 2, 4, 8, 16, 32


def event(name, at_ns=BEGAN_NS, **fields):
    return f"#{json.dumps({'event': name, 'at_ns': int(at_ns), **fields})}\n"


def write_log(folder, step_ms, *, rank=0, world_size=1, began_ns=BEGAN_NS, events=(), ended=True, began=None, **others):
    """Write one rank's log and return its path.

    `others` are columns: ``data_ms=`` and the like in milliseconds, and ``marks`` or ``*_bytes`` as they are. Each is
    one value or one for each step, and NaN is unknown. `events` are lines from `event`, and `began` adds to the first.
    """
    step_ns = (np.asarray(step_ms, float) * 1e6).round().astype(np.int64)
    rows = dict.fromkeys(COLUMNS, -1) | {"step": np.arange(len(step_ns)), "step_ns": step_ns, "marks": 0}
    rows["start_ns"] = began_ns + step_ns.cumsum() - step_ns
    for name, values in others.items():
        scale = 1e6 if name.endswith("_ms") else 1
        column = name.replace("_ms", "_ns")
        assert column in rows
        rows[column] = np.nan_to_num(np.asarray(values, float) * scale, nan=-1).round().astype(np.int64)
    table = np.column_stack([np.broadcast_to(values, len(step_ns)) for values in rows.values()])
    first = {"format_version": 1, "columns": COLUMNS, "rank": rank, "world_size": world_size} | (began or {})
    lines = [event("began", began_ns, **first), *(",".join(map(str, row)) + "\n" for row in table.tolist()), *events]
    if ended:
        lines.append(event("ended", began_ns + step_ns.sum()))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"rank{rank}-{began_ns}.npuwatch"
    path.write_text("".join(lines))
    return path


def noisy(count, ms=100.0, noise=0.02, seed=0):
    """Return step times around `ms`, whose logarithms have this standard deviation."""
    return ms * np.exp(np.random.default_rng(seed).normal(0, noise, count))


def write_job(folder, own_ms, *, transfer_ms=1.0, **by_rank):
    """Write the logs of ranks that work for `own_ms` (ranks by steps) on devices, and then wait for the last of them.

    Each of `by_rank` is a column as for `write_log`, with an entry for each rank.
    """
    own_ms = np.asarray(own_ms, float)
    step_ms = own_ms.max(axis=0) + transfer_ms
    for rank, own in enumerate(own_ms):
        columns = {"device_ms": step_ms, "wait_ms": step_ms - own} | {
            name: each[rank] for name, each in by_rank.items()
        }
        write_log(folder, step_ms, rank=rank, world_size=len(own_ms), **columns)
