"""A source whose kernels have today's kinds and categories and the user's own, and whose collectives follow them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.steps.work import split_anew, work_of
from npuprof_nb.errors import NpuprofError, OptionError
from npuprof_nb.model.columns import as_text, coded, distinct_rows
from npuprof_nb.model.derived.communication import derive_collectives
from npuprof_nb.model.families import CARRIER, COMMUNICATION
from npuprof_nb.model.kinds import is_collective, is_of_the_library, with_lone_carriers_as_collectives
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.parts import SOME_COLUMNS, Part
from npuprof_nb.model.tables import conform
from npuprof_nb.model.vocabulary import CATEGORIES
from npuprof_nb.readers.build.kernel_names import classify
from npuprof_nb.readers.cache import CachedTrace
from npuprof_nb.readers.discovery.archive import Archive
from npuprof_nb.readers.formats.saved import SavedProfile
from npuprof_nb.readers.source import Source, WrappingSource

# The column that marks the kernels whose category is the user's, so that a saved file keeps those and renews the rest.
IS_GIVEN = "category_is_given"
_COLUMNS_TO_CATEGORISE = ("name", "type", "core", "kind", "category", "device", "start_ns", "duration_us")
# Kinds, and the parts of a step beside which a diff lists the categories.
_RESERVED = ("compute", "copy", CARRIER, "step", "computing", "exposed_communication", "free")
_EXAMPLE = '{"^my_attn": "attention"}'


@dataclass(frozen=True)
class GivenCategory:
    """The user's category for the kernels in whose name or type a pattern is found."""

    pattern: re.Pattern[str]
    category: str


def checked_categories(categories: object) -> list[GivenCategory]:
    """Return the entries of the argument `categories`, or raise OptionError."""
    if categories is None:
        return []
    if not isinstance(categories, Mapping):
        raise OptionError(f"categories must be a dict such as {_EXAMPLE}, not {type(categories).__name__}.")
    spellings = {name: name for name in (*CATEGORIES, COMMUNICATION)}
    given = []
    for key, value in categories.items():
        pattern = _compiled(key)
        if not isinstance(value, str) or not value.strip():
            raise OptionError(f"categories must give {pattern.pattern!r} the name of a category, not {value!r}.")
        name = value.strip()
        if name.lower() in _RESERVED:
            raise OptionError(f"categories cannot give the name {name!r}, which the kit uses. Choose another.")
        given.append(GivenCategory(pattern, spellings.setdefault(name.lower(), name)))
    return given


def _compiled(key: object) -> re.Pattern[str]:
    if isinstance(key, re.Pattern) and isinstance(key.pattern, str):
        return key
    if not isinstance(key, str):
        raise OptionError(f"The keys of categories must be regular expressions, as in {_EXAMPLE}, not {key!r}.")
    try:
        return re.compile(key)
    except (re.error, OverflowError, RecursionError) as error:
        raise OptionError(
            f"The key {key!r} of categories is no regular expression ({error}). For a plain name, use re.escape."
        ) from None


class Categorised(WrappingSource):
    """Another source, with its kernels' kinds and categories settled. Only what depends on them differs."""

    def __init__(self, inner: Source, given: Sequence[GivenCategory] = ()) -> None:
        super().__init__(inner)
        self._given = given
        # A saved file has the categories of the release that wrote it, and an archive may hold such a file.
        self._may_be_stale = isinstance(inner, SavedProfile | Archive)

    def notes(self) -> list[Note]:
        """Return the other source's notes, and those on the user's categories."""
        return distinct([*self._inner.notes(), *self._notes])

    def large_trace(self) -> CachedTrace | None:
        """Return the other source's, with the user's categories."""
        trace = self._inner.large_trace()
        if trace is None:
            return None
        return trace.also_depending_on(
            [(each.pattern.pattern, each.pattern.flags, each.category) for each in self._given]
        )

    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        if name == "kernels":
            return super()._look_up(name, part)
        if name == "steps":
            return self._steps(part)
        if name == "collectives" and part is None and not self._inner.is_slow("kernels"):
            return self._collectives
        return self._inner.table(name, part, missing_ok=True)

    def read(self, name: str) -> pd.DataFrame | None:
        """Read the kernels, which are the only table that this source keeps itself."""
        return self._categorised(self._inner.table(name, missing_ok=True))

    def read_part(self, name: str, part: Part) -> pd.DataFrame | None:
        """Read some columns of the kernels, and those that their categories depend on."""
        if isinstance(self._inner, SavedProfile):  # It has no cheaper form.
            return self.table(name, missing_ok=True)
        wider = SOME_COLUMNS.of([*part.columns, *_COLUMNS_TO_CATEGORISE])
        return self._categorised(self._inner.table(name, wider, missing_ok=True))

    def _steps(self, part: Part | None) -> pd.DataFrame | None:
        """Return a saved selection's steps, with their busy time split anew where a kernel's kind has changed."""
        steps = self._inner.table("steps", part, missing_ok=True)
        if steps is None or steps["start_ns"].hasnans:
            return steps
        kernels = self.table("kernels", missing_ok=True)
        if kernels is None or as_text(kernels["kind"]).equals(as_text(self._inner.table("kernels")["kind"])):
            return steps
        return split_anew(steps, work_of(kernels))

    def _categorised(self, kernels: pd.DataFrame | None) -> pd.DataFrame | None:
        if kernels is None:
            self._note_unused(self._given)
            return None
        if self._may_be_stale:
            kernels = _renewed(kernels)
        if self._given:
            kernels = self._with_given_categories(kernels)
        return with_lone_carriers_as_collectives(kernels)

    def _with_given_categories(self, kernels: pd.DataFrame) -> pd.DataFrame:
        numbers, first_rows = distinct_rows(kernels[column] for column in ("name", "type", "core", "kind"))
        described = kernels.iloc[first_rows]
        is_fixed = described["kind"].isin(["copy"]) | is_of_the_library(described)
        names, types = (as_text(described[column]).fillna("").tolist() for column in ("name", "type"))
        matches = list(map(self._first_match, names, types, is_fixed))
        used = set(matches)
        self._note_unused([given for given in self._given if given not in used])

        texts = [match.category if match else None for match in matches]
        categories = as_text(pd.Series(coded(texts, numbers), index=kernels.index))
        is_given = categories.notna()
        if not is_given.any():
            return kernels
        kinds = categories.where(categories.isin([COMMUNICATION]), "compute")
        return kernels.assign(
            kind=as_text(kernels["kind"]).mask(is_given, kinds),
            category=as_text(kernels["category"]).mask(is_given, categories),
            **{IS_GIVEN: is_given | _is_given(kernels)},
        )

    def _first_match(self, name: str, kernel_type: str, is_fixed: bool) -> GivenCategory | None:
        if is_fixed:
            return None
        for given in self._given:
            if any(text and given.pattern.search(text) for text in (name, kernel_type)):
                return given
        return None

    def _note_unused(self, unused: Sequence[GivenCategory]) -> None:
        for given in unused:
            text = tr(
                "The pattern {pattern!r} of categories gave no kernel its category. It is searched for in "
                "names and types, case counts, and the first pattern found wins. "
                "Copies and the collectives of HCCL or NCCL keep their kind.",
                pattern=given.pattern.pattern,
            )
            self.note(Note("category_unused", text))

    @cached_property
    def _collectives(self) -> pd.DataFrame | None:
        """The files' collectives, less those that are none, and with those that only the kernels show."""
        listed = self._inner.table("collectives", missing_ok=True)
        if listed is None:
            return None
        try:
            kernels = self.table("kernels", missing_ok=True)
        except NpuprofError:  # Damage to the kernels does not spoil the collectives.
            return listed
        if kernels is None:
            return listed
        return _reconciled(listed, kernels)


def _is_given(kernels: pd.DataFrame) -> pd.Series:
    if IS_GIVEN in kernels:
        return kernels[IS_GIVEN].isin([True])
    return pd.Series(False, index=kernels.index)


def _renewed(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return stored kernels with today's kinds and categories, but for those that the user gave."""
    today = classify(kernels, copies=kernels["kind"].isin(["copy"]))
    # A reader may have known a collective by more than its name.
    is_kept = _is_given(kernels) | (kernels["kind"].isin([COMMUNICATION]) & today["kind"].isin(["compute"]))
    if not is_kept.any():
        return today
    columns = {column: today[column].mask(is_kept, as_text(kernels[column])) for column in ("kind", "category")}
    return kernels.assign(**columns)


def _reconciled(listed: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return a file's table of collectives, as the kernels' kinds make it.

    The vendor lists only its library's collectives. A saved selection lists what was communication when it was saved.
    """
    is_one = is_collective(kernels)
    collectives = kernels[is_one]
    demoted = kernels.loc[~is_one & (_is_given(kernels) | kernels["category"].isin([CARRIER])), "name"]
    is_stale = listed["name"].isin(demoted.unique()) & ~listed["name"].isin(collectives["name"].unique())

    unlisted = collectives[~collectives["name"].isin(listed["name"].unique())]
    if len(listed):  # Then it speaks for the library, whose kernels and carriers may have other names.
        unlisted = unlisted[~is_of_the_library(unlisted)]
    if unlisted.empty:
        return conform("collectives", listed[~is_stale])
    added = conform("collectives", derive_collectives(unlisted))
    joined = pd.concat([listed[~is_stale], added], ignore_index=True)
    return conform("collectives", joined.sort_values("start_ns", kind="stable"))
