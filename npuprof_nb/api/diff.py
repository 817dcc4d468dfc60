"""`Diff`, the lazy facade over two profiles."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff import overall
from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.analysis.diff.side import Side
from npuprof_nb.analysis.diff.vendor_sheet import empty_sheet, vendor_sheet
from npuprof_nb.api.diff_check import check
from npuprof_nb.api.diff_plotting import DiffPlots
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError, ReadError
from npuprof_nb.model.arguments import number_within, shown, switch, whole_number
from npuprof_nb.model.language import ENGLISH, cached_by_language, speaking, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.redacted import redacted
from npuprof_nb.support.output import Target, is_markdown, target_path, write_page
from npuprof_nb.support.progress import tell
from npuprof_nb.views.pages import diff as view
from npuprof_nb.views.pages import diff_memory
from npuprof_nb.views.pages.markdown import as_markdown
from npuprof_nb.views.pages.page import Page


class Diff:
    """A profile against its baseline. Get it from `diff`.

    It displays as a verdict, a waterfall and the modules that explain it. Every figure is per step, a ratio is the
    profile over the baseline, and rows come in the order of the time that they explain. Prefill and decode are
    compared apart: the verdict covers each phase that both sides have, and the tables are of the first that it names.
    Where the same work moved alike the verdict names no cause, since the machine may merely have drifted.

    In its tables, a column ``x`` is the profile's and ``baseline_x`` the baseline's. The absent side of an unmatched
    row is NA, and counts as 0 in a difference. A table raises `MissingDataError` where a side lacks its data.

    Where a side is a snapshot alone, the verdict is on the peaks of memory, and `memory` is the only table.

    Examples
    --------
    >>> import npuprof_nb
    >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
    >>> d.overall[["metric", "ratio", "within_noise"]].head(4).round(2)
                      metric  ratio  within_noise
    0                   step   1.26         False
    1              computing   1.40         False
    2  exposed_communication   0.98          True
    3                   free   0.95          True
    """

    def __init__(self, compared: Sequence[Results], compare: Callable[[Sequence[Results]], DiffAnalysis]) -> None:
        if (
            not callable(compare)
            or not isinstance(compared, list)
            or not all(isinstance(each, Results) for each in compared)
        ):
            raise OptionError(f"A Diff is not made from {shown(compared)}. Get one from npuprof_nb.diff.")
        self._compared = compared
        self._compare = compare  # A redacted report compares anew, with the same options.
        self._comparison  # noqa: B018  Options that contradict the profiles are refused at once.

    @cached_by_language
    def _comparison(self) -> DiffAnalysis:
        return self._compare(self._compared)

    @property
    def overall(self) -> pd.DataFrame:
        """The step, its computing, exposed communication and free time, and computing by category.

        Columns
        -------
        metric
            ``step``, ``computing``, ``exposed_communication``, ``free``, or a category of kernels. The row
            ``(concurrent kernels)`` takes back the time in which streams overlap.
        part_of
            The metric to which this row and its siblings sum.
        time_us, baseline_time_us
            Microseconds per step.
        ratio, delta_us
            The profile's time over the baseline's, and less the baseline's.
        noise_us, within_noise
            Half the width of Welch's 95% interval for the difference, and whether the difference is no larger.
            Stalls are left out of the noise. Both are NA unless each side has several marked steps.
        """
        return self._comparison.overall.copy()

    @property
    def modules(self) -> pd.DataFrame:
        """Compute time by pair of modules and phase. Each side's self times sum to its compute kernel time.

        It needs captures with ``--modules`` or level L2.

        Columns
        -------
        path, baseline_path
            The class names from the outermost module down, or ``(outside modules)``.
        phase
            ``forward``, ``backward``, or ``other`` outside modules.
        match, score
            How the two were paired: ``manual`` (by an alias), ``rule``, ``fuzzy`` or ``none``. The score is the
            names' similarity for ``fuzzy``, NA for ``none``, and otherwise 1.
        self_us, baseline_self_us
            Microseconds per step in the module's own kernels.
        total_us, baseline_total_us
            The same with its submodules.
        ratio, delta_us, noise_us, within_noise
            As in `overall`, of self time.
        total_ratio, total_delta_us
            The same of total time, which sets a fused module against an unfused subtree.
        calls, baseline_calls
            Forward calls per step.
        attribute
            The attributes under which its parent holds it, if those were recorded.
        """
        return self._comparison.modules.reset_index(drop=True).copy()

    @property
    def operators(self) -> pd.DataFrame:
        """Compute time by operator and input shapes, with the kernels that each side ran for it.

        Columns
        -------
        name
            The innermost operator around the kernels that both sides have. Where a side has no host operators
            (below level L1), the kernels' type stands in.
        input_shapes
            The shapes of its tensors, without scalars. NA unless both sides recorded shapes.
        count, baseline_count
            Calls per step.
        total_us, baseline_total_us
            Microseconds per step in its kernels.
        ratio, delta_us, noise_us, within_noise
            As in `overall`.
        kernels, baseline_kernels
            The types of its kernels, the longest running first.
        """
        return self._comparison.operators.copy()

    @property
    def communication(self) -> pd.DataFrame:
        """The collectives by type.

        Columns
        -------
        type
            Such as ``allreduce``.
        count, baseline_count
            Collectives per step.
        total_us, baseline_total_us
            Microseconds per step in them.
        exposed_us, baseline_exposed_us
            The part of that which no compute kernel covers.
        transit_us, baseline_transit_us, wait_us, baseline_wait_us
            The parts spent moving data and waiting for other ranks, where those were recorded.
        size_bytes, baseline_size_bytes
            Bytes per step, where those were recorded.
        ratio, delta_us
            As in `overall`, of the total time.
        """
        return overall.collectives(self._comparison.sides)

    @property
    def memory(self) -> pd.DataFrame:
        """The peaks of memory, what each operator allocates, and who holds each peak.

        It needs snapshots, or captures with ``--memory`` or level L2. The rows of ``source`` and those of ``role``
        each sum to the peaks. A line meets itself in another folder, under another number or in another cell. Where
        that is in doubt, its function's lines are totalled in one row.

        Columns
        -------
        scope, name
            ``overall`` with ``peak allocated`` or ``peak reserved``, ``operator`` with its name, ``source`` with a
            line, or ``role`` with a role of `Profile.peak_memory`.
        size_bytes, baseline_size_bytes
            The peak, the bytes that the operator allocates per step, or what the line or role holds at the peak.
        ratio, delta_bytes
            The profile's size over the baseline's, and less the baseline's.
        """
        return self._comparison.memory_table.copy()

    @property
    def serving(self) -> pd.DataFrame:
        """The latency and the throughput of each phase, as `Profile.serving` gives them for each side.

        Columns
        -------
        phase
            ``prefill``, ``mixed`` or ``decode``.
        steps, baseline_steps, batch, baseline_batch, tokens, baseline_tokens
            The whole steps of that phase, and their mean requests and tokens.
        median_us, baseline_median_us, p99_us, baseline_p99_us
            The latency of a step.
        tokens_per_s, baseline_tokens_per_s
            The throughput while such steps run.
        ratio, delta_us
            Of the median. Both are NA for a phase that only one side has.
        """
        return self._comparison.serving.copy()

    @property
    def layers(self) -> pd.DataFrame:
        """The profile's typical layer against the baseline's of that kind, aligned by role, in the layer's order.

        A row sets kernels against those that do the same work, such as a fused one against three. Each side's times
        sum to its `Profile.typical_layer`. Other kinds of layer are in `to_dict`, the report and the workbook.

        Columns
        -------
        role
            The role that takes most of the row's time.
        kernels, baseline_kernels, count, baseline_count
            The kernels in order, and their number.
        time_us, baseline_time_us, ratio, delta_us
            The sum of their median times in one layer, compared as in `overall`.
        phase, kind, baseline_kind, layers, baseline_layers
            The same in every row: the phase of serving, the layers' kind, and how many of them a step runs.
        """
        return self._comparison.layers[0].copy()

    @property
    def notes(self) -> list[Note]:
        """Signs that the two are not the same work, and what could not be compared. Each is a string with a `code`."""
        if self._comparison.why_only_memory:
            return list(self._comparison.memory_summary.notes)
        return self._comparison.summary.all_notes

    @property
    def plot(self) -> DiffPlots:
        """The plots: `DiffPlots.waterfall`, `DiffPlots.modules`, `DiffPlots.layers` and `DiffPlots.memory`."""
        return DiffPlots(self._comparison)

    def check(self, max_slowdown: float = 0.05) -> None:
        """Fail if the step is longer than the baseline's by more than a limit, and by more than noise.

        A larger slowdown that is within noise passes, with a message. A stall counts in full, and is no noise. Nor can
        one in the baseline hide that the other steps have become slower. A side fails if it is damaged, is cut
        off or has no timeline. Each phase of serving that both sides have is checked, and they must have one.

        Parameters
        ----------
        max_slowdown : float, default 0.05
            The limit, as a share of the baseline's step: 0.05 allows 5%. It cannot be negative.

        Raises
        ------
        RegressionError
            If the step is too slow, or a side is damaged or only a snapshot. The message holds the verdict or the
            reason.

        Examples
        --------
        >>> import npuprof_nb
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> d.check(max_slowdown=0.5)
        >>> d.check(max_slowdown=0.05)
        Traceback (most recent call last):
        npuprof_nb.errors.RegressionError: The step takes 25.6% longer than in the baseline: ... The limit is 5%.
        """
        limit = number_within("max_slowdown", max_slowdown, 0, float("inf"))
        if limit >= 1:
            tell(f"max_slowdown={limit:g} allows a step {100 * limit:g}% longer. For 5%, give 0.05.")
        with speaking(ENGLISH):  # Errors and logs are in English, and so is the verdict within them.
            check(self._comparison, limit)

    def to_excel(self, path: Target) -> Path:
        """Write a workbook: a sheet in msprof-analyze's 19 columns, then each table, then the notes.

        On the first sheet, ``comparison``, the profile is "NPU" and the baseline "GPU".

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
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> print(d.to_excel("diff.xlsx"))
        diff.xlsx
        """
        from npuprof_nb.views.excel import write_workbook

        target = target_path(path, ".xlsx")
        return write_workbook(target, self._sheets())

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write the verdict, plots and the tables as one HTML file that stands alone.

        Parameters
        ----------
        path : str or path
            The file to write or replace. Its name must end in ``.html`` or ``.htm``, or in ``.md`` for the short text
            of `to_markdown`. Missing folders are made.
        redact : bool, default False
            Whether to remove host names, user names, folders, addresses and environment values.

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
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> print(d.report("diff.html", redact=True))
        diff.html
        """
        from npuprof_nb.views.plots.canvas import pictures

        if switch("redact", redact):
            return self._redacted().report(path)
        if is_markdown(path):
            return write_page(path, self.to_markdown())
        if self._comparison.why_only_memory:
            plots = pictures(self.plot.memory, partial(self.plot.memory, "role"))
            page = diff_memory.report(self._comparison.memory_summary, plots)
            return write_page(path, page.as_document(tr("Comparison of memory")))
        summary = self._comparison.summary
        plots = pictures(self.plot.modules, self.plot.layers)
        page = view.report(summary, self._module_operators(), plots, self._tables())
        return write_page(path, page.as_document(tr("Comparison of two profiles")))

    def to_markdown(self, redact: bool = False) -> str:
        """Return the verdict, the split and the largest changes as short Markdown, for a ticket or a coding agent.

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
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> "Simulated data" in d.to_markdown()
        True
        """
        shown = self._redacted() if switch("redact", redact) else self
        return as_markdown(shown._page())

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the tables as plain data, as ``npuprof diff --json`` prints them.

        Returns
        -------
        dict
            ``verdict``; ``confidence``, the lower of the two sides', and at most ``doubtful`` where the same work
            moved alike; ``phase``, ``ratio``, ``delta_us``, ``noise_us``, ``within_noise`` and ``moved_alike`` of
            the whole, and under ``phases`` the same for each phase of serving; ``info`` and
            ``baseline_info``; ``overall``, ``modules``, ``operators``, ``communication``, ``memory``, ``serving``,
            ``layers`` and ``other_layers`` (the other kinds and phases), each a list of rows, or None where a side
            lacks the data; and ``notes``.

        Examples
        --------
        >>> import npuprof_nb
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> data = d.to_dict()
        >>> round(data["ratio"], 2), data["within_noise"], data["modules"][0]["path"]
        (1.26, False, 'Transformer/Linear')
        """
        if self._comparison.why_only_memory:
            return diff_memory.as_data(self._comparison.memory_summary, view.TABLE_NAMES)
        return view.as_data(self._comparison.summary, self._tables())

    def __repr__(self) -> str:
        return self._page().as_text()

    def _repr_html_(self) -> str:
        return self._page().as_html()

    def _redacted(self) -> Diff:
        sources = redacted(*(results.source for results in self._compared))
        return Diff([Results(source) for source in sources], self._compare)

    def _page(self) -> Page:
        if self._comparison.why_only_memory:
            return diff_memory.page(self._comparison.memory_summary)
        return view.page(self._comparison.summary, self._module_operators())

    def _module_operators(self) -> pd.DataFrame | None:
        if not self._comparison.has_modules:
            return None
        return self._comparison.module_operators()

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that both sides have the data for, by name."""
        tables = {}
        for name in view.TABLE_NAMES:
            with suppress(MissingDataError, ReadError):  # The notes name a damaged file.
                tables[name] = getattr(self, name)
        if others := self._comparison.summary.other_layers:
            tables["other_layers"] = pd.concat(others, ignore_index=True)
        return tables

    def _sheets(self) -> dict[str, pd.DataFrame]:
        """Return the sheets of the workbook, by name."""
        if self._comparison.why_only_memory:
            summary = self._comparison.memory_summary
            memory = {} if summary.table is None else {"memory": summary.table}
            return {"comparison": empty_sheet(), **memory, "notes": diff_memory.notes_sheet(summary)}
        notes = view.notes_sheet(self._comparison.summary)
        tables = self._tables()
        first_sheet = vendor_sheet(self._comparison) if "operators" in tables else empty_sheet()
        return {"comparison": first_sheet, **tables, "notes": notes}


def diff(
    profile: Profile | str | os.PathLike[str],
    baseline: Profile | str | os.PathLike[str],
    fuzzy_threshold: float = 0.8,
    aliases: Mapping[str, str | None] | None = None,
    *,
    steps: int | None = None,
    baseline_steps: int | None = None,
    encoding: str | None = None,
) -> Diff:
    """Compare two profiles, or their paths, in any two formats.

    Parameters
    ----------
    profile, baseline : Profile, str or path
        Such as the NPU and the GPU, or after and before a change. A path is opened with `load`.
    fuzzy_threshold : float, default 0.8
        The least similarity, from 0 to 1, at which two modules that no rule pairs match by name.
    aliases : dict, optional
        Modules of the profile, by class name or the end of their path, and their counterparts in the baseline, such
        as ``{"AscendMLP": "FeedForward"}``. Two whole paths match at any depth. None in place of a counterpart marks
        a wrapper to look through.
    steps, baseline_steps : int, optional
        How many steps a side ran, where it has no step marks. By default they are inferred, or else it counts as one.
    encoding : str, optional
        That of the CSV files at both paths, such as ``gb18030``. Where they differ, `load` each side with its own.

    Returns
    -------
    Diff
        It displays as a verdict, and holds the tables, plots and files.

    Raises
    ------
    OptionError
        If an alias names a module that is not there, or a number of steps contradicts a side's step marks.
    ReadError
        If a path holds no profile that can be read, or several.

    Examples
    --------
    >>> import npuprof_nb
    >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
    >>> d
    Simulated data, not measured on hardware.
    The step takes 25.6% longer than in the baseline: 48.2 ms against 38.4 ms. The largest cause is
    Transformer/Linear (backward), +4.23 ms.
    ...
    >>> d.modules[["path", "phase", "ratio", "delta_us"]].head(3).round(1)
                     path     phase  ratio  delta_us
    0  Transformer/Linear  backward    1.9    4233.1
    1  Transformer/Linear   forward    1.9    2062.0
    2   (outside modules)     other    1.5    1752.3
    """
    threshold = number_within("fuzzy_threshold", fuzzy_threshold, 0, 1)
    given_aliases = checked_aliases(aliases)

    def compare(compared: Sequence[Results]) -> DiffAnalysis:
        """Compare a profile and its baseline with these options."""
        ours = side_of("profile", compared[0], steps)
        theirs = side_of("baseline", compared[1], baseline_steps)
        comparison = DiffAnalysis((ours, theirs), threshold, dict(given_aliases))
        if given_aliases:
            comparison.modules  # noqa: B018  A misspelt alias is refused at once.
        return comparison

    return Diff([_results_of(profile, encoding), _results_of(baseline, encoding)], compare)


def checked_aliases(aliases: Mapping[str, str | None] | None) -> Mapping[str, str | None]:
    """Return the aliases, or raise OptionError if they do not map names to names."""
    if aliases is None:
        return {}
    if isinstance(aliases, Mapping):
        names_are_text = all(isinstance(name, str) for name in aliases)
        others_are_text = all(isinstance(other, str | None) for other in aliases.values())
        if names_are_text and others_are_text:
            return aliases
    raise OptionError(f'aliases must map names to names, such as {{"AscendMLP": "FeedForward"}}, not {shown(aliases)}.')


def _results_of(given: Profile | str | os.PathLike[str], encoding: str | None) -> Results:
    if isinstance(given, Profile):
        return given._results
    if not isinstance(given, str | os.PathLike):
        raise OptionError(f"diff compares two Profiles or paths, not {shown(given)}.")
    return load(given, encoding=encoding)._results


def side_of(role: str, results: Results, steps: int | None) -> Side:
    """Return a profile as a side of a comparison. `steps` is the user's count of its steps."""
    if steps is not None:
        steps = whole_number("steps", steps, 1)
    analyses = results.analyses()
    analyses.usable("events")  # What a side recorded is known only once its trace is read.
    return Side(role, analyses, results.audit(quick=False), results.source.recorded(), steps)
