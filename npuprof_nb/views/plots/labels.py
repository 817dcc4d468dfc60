"""What plots call the groups that they show."""

from __future__ import annotations

from collections.abc import Iterable

from npuprof_nb.model.language import tr, translatable
from npuprof_nb.views import wording
from npuprof_nb.views.short_names import short_source

# The values in tables that are words and not names. Any other is shown as it is.
_STAND_INS = {
    translatable("(all others)"),
    translatable("(no line)"),
    translatable("(no line of yours)"),
    translatable("(outside modules)"),
    translatable("(untracked)"),
}
_PHASES_AND_ROLES = {
    translatable("forward"),
    translatable("recompute"),
    translatable("backward"),
    translatable("attention projection"),
    translatable("experts"),
    translatable("communication"),
    translatable("weights"),
    translatable("optimizer"),
    translatable("gradients"),
    translatable("activations"),
    translatable("other"),
}


def word(phase_or_role: str) -> str:
    """Return the label of a phase of training, or of the role of a kernel or of memory."""
    if phase_or_role in _PHASES_AND_ROLES:
        return tr(phase_or_role)
    return phase_or_role


def of_groups(names: Iterable[object], by: str, width: int) -> list[str]:
    """Return distinct labels of about this width. A source keeps its file and line, and a module's path its end."""
    return wording.short_names((_of_group(name, by, width) for name in names), width)


def _of_group(name: object, by: str, width: int) -> object:
    if not isinstance(name, str):
        return name
    if name in _STAND_INS:
        return tr(name)
    if by in ("phase", "role"):
        return word(name)
    if by == "source":
        return short_source(name, width)
    if by == "module":
        return wording.short_path(name, width)
    return name
