"""The vendor's "Overlap Analysis" of a simulated timeline, by plain loops."""

from __future__ import annotations

from itertools import pairwise

from .timeline import Task

EXPOSED = "Communication(Not Overlapped)"


def overlap_analysis(tasks: list[Task]) -> list[tuple[str, int, int, int]]:
    """Return rows of label, step, start and end. A gap counts toward the step in which it starts."""
    rows = []
    for task in tasks:
        label = "Computing" if task.kernel else "Communication"
        rows.append((label, task.step, task.start, task.end))
    instants = {task.start for task in tasks} | {task.end for task in tasks}
    for start, end in pairwise(sorted(instants)):
        running = [task for task in tasks if task.start <= start < task.end]
        if not running:
            just_ended = next(task for task in tasks if task.end == start)
            rows.append(("Free", just_ended.step, start, end))
        elif not any(task.kernel for task in running):
            rows.append((EXPOSED, running[0].step, start, end))
    return rows
