"""The vendor's "Overlap Analysis" of a simulated timeline, by plain loops."""

from __future__ import annotations

from itertools import pairwise

from .timeline import Task

EXPOSED = "Communication(Not Overlapped)"


def overlap_analysis(tasks: list[Task]) -> list[tuple[str, int, int, int]]:
    """Rows of label, step, start and end. A gap counts toward the step in which it starts."""
    rows = [("Computing" if task.kernel else "Communication", task.step, task.start, task.end) for task in tasks]
    for start, end in pairwise(sorted({instant for task in tasks for instant in (task.start, task.end)})):
        running = [task for task in tasks if task.start <= start < task.end]
        if not running:
            rows.append(("Free", next(task.step for task in tasks if task.end == start), start, end))
        elif not any(task.kernel for task in running):
            rows.append((EXPOSED, running[0].step, start, end))
    return rows
