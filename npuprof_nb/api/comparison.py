"""`Comparison`, the lazy facade over any number of profiles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.comparison.entry import Entry, Matching
from npuprof_nb.analysis.comparison.summary import ComparisonSummary
from npuprof_nb.api.comparison_entries import Given, Named, listed, naming_errors, numbered, opened
from npuprof_nb.api.diff import checked_aliases, side_of
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import choose, did_you_mean, number_within, shown, switch, whole_number
from npuprof_nb.model.language import cached_by_language, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.redacted import redacted
from npuprof_nb.readers.redaction import Redactor
from npuprof_nb.support.output import REPORT_SUFFIXES, Target, is_markdown, target_path, write_page
from npuprof_nb.views.pages import comparison as view
from npuprof_nb.views.pages.markdown import as_markdown

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison:
    """Any number of profiles side by side, each against the first. Get it from `compare`.

    It displays as a verdict, each profile's step, and the modules that differ most. Every figure is per step, and is
    what `diff` gives for that profile against the baseline. What a profile lacks is NA, and `notes` says why.

    Its tables have a row for each profile, under ``name``, so that their columns are the same whatever the names.

    Where the baseline is a snapshot alone, it displays each profile's peaks of memory instead.

    Examples
    --------
    >>> import npuprof_nb
    >>> c = npuprof_nb.compare({"npu": npuprof_nb.sample("transformer-l0")})
    >>> c.overall[["name", "steps", "step_us", "ratio"]].round(1)
      name  steps  step_us  ratio
    0  npu      3  48185.5    1.0
    """

    def __init__(self, profiles: Sequence[Named], matching: Matching, steps: Mapping[str, int]) -> None:
        if not isinstance(profiles, list) or not all(isinstance(each, Named) for each in profiles):
            raise OptionError(f"A Comparison is not made from {shown(profiles)}. Get one from npuprof_nb.compare.")
        self._profiles = profiles
        self._matching = matching
        self._steps = steps

    @cached_by_language
    def _summary(self) -> ComparisonSummary:
        entries: list[Entry] = []
        for each in self._profiles:
            with naming_errors(each.name):
                side = side_of("profile", each.results, self._steps.get(each.name))
            entries.append(Entry(each.name, side, next(iter(entries), None), self._matching))
        return ComparisonSummary(entries)

    @property
    def overall(self) -> pd.DataFrame:
        """Each profile's step and its split, the baseline first. In serving, a profile has a row for each phase.

        Columns
        -------
        name, phase
            The profile, and ``prefill``, ``mixed`` or ``decode`` if it serves.
        steps
            The steps in the means. Where that is NA, the times are of the whole capture.
        step_us, computing_us, exposed_communication_us, free_us
            Microseconds per step, as in the profile's own summary. They are NA without a timeline.
        ratio, delta_us, noise_us, within_noise
            The step against the baseline's, as in `Diff.overall`. They are NA where the diff has no verdict, and where
            only one of the two knows its number of steps.
        moved_alike
            Whether the same work changed by one factor throughout, so that the machine may merely have drifted.
        confidence
            ``sure``, ``doubtful`` or ``none``: that of the diff, or where there is no ratio, the profile's own.
        """
        return self._summary.overall.copy()

    @property
    def modules(self) -> pd.DataFrame:
        """Compute time by module, pass and profile. The modules whose self time spreads most come first.

        It needs captures with ``--modules`` or level L2, and raises `MissingDataError` if none has them. For a column
        for each profile, use ``c.modules.pivot(index=["path", "phase"], columns="name", values="self_us")``.

        Columns
        -------
        path, phase
            The module's path in the baseline, or else in the profiles that have it, and ``forward``, ``recompute``,
            ``backward``, or ``other`` outside modules.
        name, own_path, match
            The profile, the module's path in it, and how that was paired, as in `Diff.modules`.
        self_us, total_us, calls
            Microseconds per step in its own kernels and with its submodules, and forward calls per step. They are NA
            where the profile lacks the module, or recorded none.
        ratio, delta_us, noise_us, within_noise
            Self time against the baseline's, as in `Diff.modules`.
        """
        return self._summary.modules.copy()

    @property
    def categories(self) -> pd.DataFrame:
        """Compute time by category of kernels and profile, the longest first. It needs no modules.

        Columns
        -------
        category, name
            The category, or ``(concurrent kernels)`` for the time in which streams overlap, and the profile.
        time_us
            Microseconds per step. A profile's rows sum to its computing.
        ratio, delta_us, noise_us, within_noise
            Against the baseline's, as in `Diff.overall`.
        """
        return self._summary.categories.copy()

    @property
    def notes(self) -> list[Note]:
        """Each profile's doubts and what it lacks, by name, and signs that it is not the baseline's work."""
        return list(self._summary.notes)

    def plot(self, phase: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw each profile's step as a bar of computing, exposed communication and free time.

        Parameters
        ----------
        phase : str, optional
            In serving, the phase to draw. The default is that on which the baseline spends most time.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.compare({"npu": npuprof_nb.sample("transformer-l0")})
        >>> [label.get_text() for label in c.plot().get_yticklabels()]
        ['npu']
        """
        from npuprof_nb.views.plots import comparison_plot

        if self._summary.is_of_memory:
            raise MissingDataError(
                tr("A snapshot has no step to draw. To draw its memory, use diff(...).plot.memory().")
            )
        if phase is None:
            return comparison_plot.steps(self._summary, self._summary.phase, ax)
        served = [each for each in self._summary.phases if each]
        if not served:
            raise OptionError(f"The baseline does not serve, so there is no phase {shown(phase)}. Leave phase out.")
        return comparison_plot.steps(self._summary, choose("phase", phase, served), ax)

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write the verdict, the plot and the tables as one HTML file that stands alone.

        Parameters
        ----------
        path : str or path
            The file to write or replace. Its name must end in ``.html`` or ``.htm``, or in ``.md`` for the short text
            of `to_markdown`. Missing folders are made.
        redact : bool, default False
            Whether to remove host names, user names, folders, addresses and environment values. Profiles that you did
            not name, or named by such a thing, are then numbered.

        Returns
        -------
        pathlib.Path
            The file.

        Raises
        ------
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> print(npuprof_nb.compare({"npu": npuprof_nb.sample("transformer-l0")}).report("comparison.html"))
        comparison.html
        """
        from npuprof_nb.views.plots.canvas import pictures

        target = target_path(path, *REPORT_SUFFIXES)
        if switch("redact", redact):
            return self._redacted().report(target)
        if is_markdown(target):
            return write_page(target, self.to_markdown())
        plots = pictures(*(partial(self.plot, phase) for phase in self._summary.phases))
        return write_page(target, view.report(self._summary, plots).as_document(tr("Comparison of profiles")))

    def to_excel(self, path: Target) -> Path:
        """Write a workbook: each table, the modules and categories with a column for each profile, and the notes.

        Parameters
        ----------
        path : str or path
            The file to write or replace. Its name must end in ``.xlsx``. Missing folders are made.

        Returns
        -------
        pathlib.Path
            The file.

        Raises
        ------
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> print(npuprof_nb.compare({"npu": npuprof_nb.sample("transformer-l0")}).to_excel("comparison.xlsx"))
        comparison.xlsx
        """
        from npuprof_nb.views.excel import write_workbook

        target = target_path(path, ".xlsx")
        return write_workbook(target, view.sheets(self._summary))

    def to_markdown(self, redact: bool = False) -> str:
        """Return the verdict and the tables as short Markdown, for a ticket or a coding agent.

        Parameters
        ----------
        redact : bool, default False
            Whether to remove host names, user names, folders, addresses and environment values.

        Returns
        -------
        str

        Examples
        --------
        >>> import npuprof_nb
        >>> "| npu |" in npuprof_nb.compare({"npu": npuprof_nb.sample("transformer-l0")}).to_markdown()
        True
        """
        shown = self._redacted() if switch("redact", redact) else self
        return as_markdown(view.page(shown._summary))

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the tables as plain data, as ``npuprof compare --json`` prints them.

        Returns
        -------
        dict
            ``verdict`` and its ``confidence``; ``baseline``, its name; ``phase``, that of the modules and categories
            in serving; ``profiles``, each with its ``name``, its ``verdict`` against the baseline and its ``info``;
            ``overall``, ``categories`` and ``modules``, each a list of rows, or None where no profile has the data;
            ``memory``, each profile's peaks where the baseline is a snapshot, and otherwise None; and ``notes``.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.compare({"npu": npuprof_nb.sample("transformer-l0")}).to_dict()["verdict"]
        'The step of npu takes 48.2 ms.'
        """
        return view.as_data(self._summary)

    def __repr__(self) -> str:
        return view.page(self._summary).as_text()

    def _repr_html_(self) -> str:
        return view.page(self._summary).as_html()

    def _redacted(self) -> Comparison:
        """Return the same comparison of redacted profiles. A name that comes from a folder can be a host's."""
        sources = redacted(*(each.results.source for each in self._profiles))
        names = [each.name for each in self._profiles if each.is_chosen]
        redactor = Redactor([each.results.source.info() for each in self._profiles], names)
        chosen = {name for name in names if redactor(name) == name}
        profiles, steps = [], {}
        for number, (each, source) in enumerate(zip(self._profiles, sources, strict=True), 1):
            name = each.name if each.name in chosen else numbered(f"profile {number}", chosen)
            profiles.append(replace(each, name=name, results=Results(source)))
            if each.name in self._steps:
                steps[name] = self._steps[each.name]
        return Comparison(profiles, self._matching, steps)


def compare(
    profiles: Mapping[str, Given] | Iterable[Given],
    *,
    fuzzy_threshold: float = 0.8,
    aliases: Mapping[str, str | None] | None = None,
    steps: Mapping[str, int] | None = None,
    rank: int | None = None,
    encoding: str | None = None,
) -> Comparison:
    """Set any number of profiles side by side, in any formats. The first is the baseline.

    Parameters
    ----------
    profiles : dict or list
        Profiles or paths by name. Those in a list are named after their files or folders.
    fuzzy_threshold : float, default 0.8
        As in `diff`.
    aliases : dict, optional
        As in `diff`. Each holds for the profiles that have its modules.
    steps : dict, optional
        By name, how many steps a profile ran, where it has no step marks.
    rank : int, optional
        The rank to open, where a path holds several.
    encoding : str, optional
        That of the CSV files at all paths, such as ``gb18030``.

    Returns
    -------
    Comparison
        It displays as a verdict, and holds the tables, the plot and the files.

    Raises
    ------
    OptionError
        If there is no profile, a name is no text, or an alias or a number of steps fits no profile.
    ReadError
        If a path holds no profile that can be read, or several. The message names the entry.

    See Also
    --------
    diff : Two profiles, down to their operators and layers.

    Examples
    --------
    >>> import npuprof_nb
    >>> npuprof_nb.compare({"gpu": npuprof_nb.sample("transformer-gpu"), "npu": npuprof_nb.sample()})
    Simulated data, not measured on hardware.
    The shortest step is that of gpu: 38.4 ms, the baseline. The longest is that of npu: 48.2 ms, 25.6% longer than
    the baseline.
    ...
    """
    return compare_entries(
        listed(profiles), fuzzy_threshold=fuzzy_threshold, aliases=aliases, steps=steps, rank=rank, encoding=encoding
    )


def compare_entries(
    entries: Sequence[tuple[str | None, Given]],
    *,
    fuzzy_threshold: float,
    aliases: Mapping[str, str | None] | None,
    steps: Mapping[str, int] | None,
    rank: int | None,
    encoding: str | None,
) -> Comparison:
    """Compare profiles of which only some may have a name, with the options of `compare`."""
    matching = Matching(number_within("fuzzy_threshold", fuzzy_threshold, 0, 1), dict(checked_aliases(aliases)))
    if rank is not None:
        rank = whole_number("rank", rank, 0)
    profiles = opened(entries, rank, checked_encoding(encoding))
    comparison = Comparison(profiles, matching, _checked_steps(steps, [each.name for each in profiles]))
    if steps or aliases:  # What contradicts the profiles is refused at once.
        matching.require_used(comparison._summary.entries)
    return comparison


def _checked_steps(steps: Mapping[str, int] | None, names: list[str]) -> dict[str, int]:
    if steps is None:
        return {}
    if not isinstance(steps, Mapping):
        raise OptionError(f"steps must map names to numbers, such as {{{names[0]!r}: 3}}, not {shown(steps)}.")
    for name in steps:
        if name not in names:
            raise OptionError(
                f"steps names {shown(name)}, but no profile has that name.{did_you_mean(str(name), names)}"
            )
    return {name: whole_number(f"steps[{shown(name)}]", count, 1) for name, count in steps.items()}
