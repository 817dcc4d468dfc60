"""The words of the timeline's canvas. Its script fills in their places."""

from __future__ import annotations

from npuprof_nb.model.language import tr, translatable

# The labels of lanes and of an item's facts, which come from the analyses in English
_LABELS = (
    translatable("steps"),
    translatable("layers"),
    translatable("modules"),
    translatable("operators"),
    translatable("communication"),
    translatable("input shapes"),
    translatable("kernels launched"),
    translatable("launched by"),
    translatable("layer kind"),
)


def words(*, narrows_tables: bool) -> dict[str, str]:
    """Return the words by name. With `narrows_tables` there are tables beside the timeline, which follow its range."""
    return {
        "timeline": tr("Timeline"),
        "zoomIn": tr("Zoom in"),
        "zoomOut": tr("Zoom out"),
        "all": tr("All"),
        "path": tr("Critical path"),
        "findingPath": tr("Finding the critical path..."),
        "search": tr("Search by name"),
        "previous": tr("Previous match (Shift+Enter)"),
        "next": tr("Next match (Enter)"),
        "select": tr("Narrow the tables to this view") if narrows_tables else tr("Select this view"),
        "selected": "" if narrows_tables else tr("For its tables, use the timeline's .selection, or {code}"),
        "inView": tr("{time} in view"),
        "inViewFound": tr("{time} in view, {count} found"),
        "span": tr("{length}, from {start}"),
        "time": tr("time"),
        "crowded": tr("{percent}% busy here. This lane has {count} events in view: zoom in."),
        "together": tr("Show launch and kernel together"),
        "hint": tr(
            "Drag to pan. Click, then scroll to zoom. Click an event for its details and launch; double-click to fill "
            "the view."
        ),
        "hintOnRanges": tr("Drag with Shift to select a range."),
        "busy": tr("Waiting for the kernel, which is busy. Until it answers, the last picture is only stretched."),
        "gone": tr("The kernel is gone, so this picture cannot gain detail. Run the cell again."),
    }
