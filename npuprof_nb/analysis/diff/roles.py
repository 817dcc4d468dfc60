"""The two sides of a comparison in words."""

from __future__ import annotations

from npuprof_nb.model.language import tr, translatable, with_and

_NAMES = {"profile": translatable("the profile"), "baseline": translatable("the baseline")}
_SUBJECTS = {"profile": translatable("The profile"), "baseline": translatable("The baseline")}


def named(*roles: str) -> str:
    """Return the sides of these roles within a sentence, as in ``the profile and the baseline``."""
    return with_and(tr(_NAMES[role]) for role in roles)


def subject(role: str) -> str:
    """Return the side of this role as the first words of a sentence."""
    return tr(_SUBJECTS[role])


def said_of(role: str, text: str) -> str:
    """Return sentences after the name of the side that they are about."""
    return tr("In {side}: {text}", side=named(role), text=text)
