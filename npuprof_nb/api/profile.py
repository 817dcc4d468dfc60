"""`Profile`, the lazy facade over one capture. Most of this file is its help."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.hotspots import KernelFilter
from npuprof_nb.analysis.memory.books import is_only_memory
from npuprof_nb.api.choice import Choice
from npuprof_nb.api.efficiency_methods import EfficiencyMethods
from npuprof_nb.api.memory_methods import MemoryMethods
from npuprof_nb.api.own_rules import OwnRule, checked_rules, with_own_findings
from npuprof_nb.api.range_methods import RangeMethods
from npuprof_nb.api.replay_methods import ReplayMethods
from npuprof_nb.api.results import Results
from npuprof_nb.api.selection import selected
from npuprof_nb.api.serving_methods import ServingMethods
from npuprof_nb.api.summarizing import all_notes, summarize
from npuprof_nb.errors import MissingDataError, OptionError, ReadError
from npuprof_nb.model.arguments import shown, switch, text_or_none
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import PUBLIC_TABLES, TABLES
from npuprof_nb.readers.formats import saved
from npuprof_nb.readers.redacted import redacted
from npuprof_nb.readers.source import Source
from npuprof_nb.support.output import Target, is_markdown, target_path, write_page
from npuprof_nb.views.pages import summary as summary_view
from npuprof_nb.views.plots.painter import Painter

if TYPE_CHECKING:
    from npuprof_nb.api.plotting import Plots
    from npuprof_nb.views.widgets.explorer import Explorer
    from npuprof_nb.views.widgets.timeline import TimelineView

_GAP_COLUMNS = ["start_ns", "duration_us", "cause", "operator", "source", "step", "device"]
_HELP_WIDTH = 100


class Profile(ServingMethods, RangeMethods, EfficiencyMethods, ReplayMethods, MemoryMethods):
    """One capture of one process. Get it from `load`, `sample`, `record` or the magic.

    It displays as a summary, whose times are per step. Its tables, such as `kernels` and `steps`, total the whole
    capture. Each is read when first asked for, and each access gives a fresh copy: keep it in a variable to change it.
    Asking for what was not recorded raises `MissingDataError`, which names the option that records it.

    A column's name ends in its unit: ``_ns`` for an instant in nanoseconds, ``_us`` for a duration in microseconds, and
    ``_bytes`` for a size. Shares run from 0 to 1. What is unknown is NA, never 0.

    Examples
    --------
    >>> import npuprof_nb
    >>> p = npuprof_nb.sample()
    >>> p
    Simulated data, not measured on hardware.
    Computing bounds the step: the device computes for 75% of its 48.2 ms.
    Ascend910B3 | rank 0 | L2 | 3 steps | 420 kernels (9 communication)
    ...
    >>> p.step_trace["free_us"].tolist()
    [10175.57, 8289.823, 179.125]
    """

    def __init__(self, source: Source) -> None:
        if not isinstance(source, Source):
            raise OptionError(f"A Profile is not made from {shown(source)}. Get one from npuprof_nb.load.")
        self._results = Results(source)

    @property
    def info(self) -> Info:
        """What was captured: the format, device, rank, steps, level and more. ``help(p.info)`` lists the fields."""
        return self._results.info

    @property
    def notes(self) -> list[Note]:
        """What is missing, skipped, repaired or not checked, as a list of sentences.

        Each note is a string with a ``.code``, such as ``not_recorded`` or ``not_checked``. A program should test the
        code, which stays when the wording changes.
        """
        return [*all_notes(self._results, summarize(self._results)), *self._results.notes_on_own_rules]

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> pd.DataFrame:
            """Stand for the tables, which are added below from their registry."""

    def hotspots(
        self, by: str = "type", top: int | None = None, *, category: str | None = None, name: str | None = None
    ) -> pd.DataFrame:
        """Group the compute kernels of the whole capture, and sort the groups by their total time.

        Parameters
        ----------
        by : str, default "type"
            What a group has in common: the kernels' ``type``, ``name``, input ``shape``, ``category`` or kind of
            ``core``, the ``module`` or ``source`` line that launched them, or their ``phase``: ``forward``,
            ``recompute`` (what checkpointing repeats), ``backward`` or ``other``.
        top : int, optional
            Keep only this many rows. By default all are kept.
        category : str, optional
            Count only the kernels of this category: ``matmul``, ``convolution``, ``attention``, ``normalization``,
            ``elementwise``, ``reduction``, ``indexing``, ``pooling``, ``random``, ``optimizer``, ``layout``,
            ``memory``, ``quantization``, ``routing``, ``kv cache``, ``sampling``, ``fused communication``, ``other``,
            or one of your own that you gave to `load`.
        name : str, optional
            Count only the kernels whose name or type contains this text, in any case.

        Returns
        -------
        DataFrame
            A row for each group, largest first.

            - type, name, shape, category, core, module, source or phase: the one that `by` names.
            - count: the number of kernels.
            - total_us, mean_us: their total and their mean time.
            - share: their part of all compute time, whatever `top`, `category` and `name` leave out.
            - types: only by shape, the types of the kernels that have it.

        Raises
        ------
        MissingDataError
            If the profile did not record what `by` needs: L1 for shapes, cores and phases, ``--modules`` or L2 for
            modules, and ``--stack`` or L2 for source lines.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> p.hotspots(top=3).round(2)
                              type  count  total_us  mean_us  share
        0                 MatMulV3     81  69686.44   860.33   0.65
        1             ApplyAdamWV2     30  10983.79   366.13   0.10
        2  FlashAttentionScoreGrad      6   4419.56   736.59   0.04
        >>> p.hotspots(by="module", category="matmul", top=1)["module"].tolist()
        ['Transformer/Linear']
        """
        if category is not None:
            category = str(category)
        text = text_or_none("name", name) or None
        return self._results.hotspots(by, top, KernelFilter(category, text))

    def modules(self, instances: bool = False) -> pd.DataFrame:
        """Total the compute time of the whole capture by nn.Module, forward and backward.

        Parameters
        ----------
        instances : bool, default False
            Keep each instance apart, as in ``Block_0`` and ``Block_1``. By default repeated layers fold into one row.

        Returns
        -------
        DataFrame
            A row for each path and phase, in the order of the model. The last row, ``(outside modules)``, makes
            self_us sum to all compute time.

            - path: the class names from the outermost module inwards, joined by ``/``.
            - phase: ``forward``, ``recompute`` (what checkpointing repeats) or ``backward``, and ``other`` outside
              modules.
            - calls: how often the module ran.
            - kernels, self_us: the number and the time of the kernels that it launched itself.
            - total_us: that time with its submodules'.
            - attribute: only with `instances`, the module's attribute path, where that was recorded.

        Raises
        ------
        MissingDataError
            If the profile has no module ranges. Capture with ``--modules`` or at L2.

        Examples
        --------
        >>> import npuprof_nb
        >>> modules = npuprof_nb.sample().modules()
        >>> modules.nlargest(2, "self_us")[["path", "phase", "self_us"]]
                          path     phase    self_us
        19  Transformer/Linear  backward  26392.022
        22   (outside modules)     other  14951.716
        """
        return self._results.modules(instances=switch("instances", instances))

    def gaps(self) -> pd.DataFrame:
        """List each stretch in which the device was idle, with its cause. The gaps sum to the free time of `steps`.

        Returns
        -------
        DataFrame
            A row for each gap. Most causes need L1, and source lines L2.

            - start_ns, duration_us: when it began, and how long it lasted.
            - cause: ``back-to-back overhead``, ``data loading``, ``garbage collection``, ``compilation``,
              ``memory allocation``, ``synchronisation``, ``late launch``, ``device wait``, ``copy`` or ``unknown``.
            - operator, source: the host's operator and your line that are to blame, or else those of the next kernel.
            - step, device: the step that it is in, and the device that was idle. A gap between two steps is cut in two.

        Raises
        ------
        MissingDataError
            If the profile has no kernels, or they lack their start times.

        Examples
        --------
        >>> import npuprof_nb
        >>> gaps = npuprof_nb.sample().gaps()
        >>> gaps.nlargest(1, "duration_us")[["step", "duration_us", "cause", "source"]]
             step  duration_us         cause                    source
        116     7     9999.419  data loading  train.py(30): train_step
        """
        return self._results.analyses().gaps[_GAP_COLUMNS].copy()

    def communication(self, by: str = "type") -> pd.DataFrame:
        """Group the collectives of the whole capture, and show where their time goes.

        Parameters
        ----------
        by : str, default "type"
            The collectives' ``type``, such as ``allreduce``, their communication ``group``, or their own ``name``.

        Returns
        -------
        DataFrame
            A row for each type, group or name, with the most time first. What was not recorded is NA: transit, wait
            and idle time need an NPU capture at L1.

            - type, group or name: the one that `by` names. By group, group_name follows where the metadata gives it.
            - count, total_us: the number of collectives, and their time.
            - exposed_us: the part of that time which no compute kernel hides.
            - transit_us, wait_us, idle_us: the time spent moving data, waiting for other ranks, and doing neither.
            - size_bytes: what this rank moved over all of its links.
            - bandwidth_gb_s: that size over the transit time, in GB/s.

        Raises
        ------
        MissingDataError
            If the profile has neither collectives nor kernels to derive them from.

        Examples
        --------
        >>> import npuprof_nb
        >>> collectives = npuprof_nb.sample().communication()
        >>> collectives[["type", "count", "total_us", "exposed_us", "bandwidth_gb_s"]].round(1)
                type  count  total_us  exposed_us  bandwidth_gb_s
        0  allreduce      9   24051.3     10180.1           122.5
        """
        return communication(self._results.analyses().collectives, by)

    def advise(self, rules: Iterable[OwnRule] | None = None) -> pd.DataFrame:
        """Find what to change, and rank the findings by their expected gain.

        Rules that lacked their data are in `notes`, and in the result's ``attrs["not_checked"]``, which says for each
        what would record it. Findings on memory come last, and ``attrs["at_stake_bytes"]`` has what each could free.

        Parameters
        ----------
        rules : list of callable, optional
            Your own rules, to check beside the kit's. Each takes the Profile and yields `Finding` objects, which are
            all listed. One that raises an error becomes a note, in `notes` and in the result's ``attrs["notes"]``.

        Returns
        -------
        DataFrame
            A row for each finding, with the highest gain first. One without an estimate is placed as if it gained half
            of its bound. Those whose bound is under 1% of the step are left out.

            - rule: the name of the rule that found it.
            - at_stake_us: an upper bound on the gain per step. Findings can overlap, so do not add them.
            - finding, action: what was found, and what to do about it.
            - where: the module, line or kernel concerned, where that is known.
            - gain_us: what a replay of the remedy gains per step, or NA where there can be no estimate.

        Raises
        ------
        MissingDataError
            If the profile has neither step times nor kernels to derive them from.

        Examples
        --------
        >>> import npuprof_nb
        >>> findings = npuprof_nb.sample().advise()
        >>> findings[["rule", "at_stake_us", "gain_us"]].head(3).round(1)
                            rule  at_stake_us  gain_us
        0           data_loading       8699.3   8594.7
        1      misaligned_matmul      13150.0   6621.6
        2  exposed_communication       3393.4   3363.8
        >>> findings["action"][1]
        'Pad the axis of 32,003 to 32,128.'
        """
        own_rules = checked_rules(rules)
        if not is_only_memory(self._results.analyses(quick=True)):
            self._results.table("steps")  # Raises where there are no step times, which all other rules need.
        advice = self._results.advice(quick=False)
        findings = advice.findings()
        findings.attrs["not_checked"] = advice.unchecked()
        findings.attrs["at_stake_bytes"] = advice.bytes_at_stake()
        if own_rules:
            findings = with_own_findings(self, findings, own_rules)
            self._results.notes_on_own_rules = findings.attrs["notes"]
        return findings

    def audit(self) -> pd.DataFrame:
        """Check the profile against itself. The verdict is sure only if no check doubts or fails.

        Returns
        -------
        DataFrame
            A row for each check.

            - check: its name, such as ``step_totals``, ``streams`` or ``steps_alike``.
            - status: ``ok``, ``skipped`` for lack of data, ``doubt``, or ``failed`` where the split cannot be trusted.
            - detail: what it found, with the figures.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.sample().audit()[["check", "status"]].head(4)
                   check status
        0          files     ok
        1          tasks     ok
        2    step_totals     ok
        3  kernel_totals     ok
        """
        return self._results.audit(quick=True).table()

    def select(
        self,
        steps: int | Iterable[int] | None = None,
        device: int | None = None,
        *,
        phase: str | None = None,
        range: str | None = None,
        start_us: float | None = None,
        end_us: float | None = None,
    ) -> Profile:
        """Narrow the profile to some of its steps, a device, a phase, a range or a time. What is given must all hold.

        Steps keep their ids, phase, batch and tokens, and kernels the events that launched them. A step that is cut by
        `range` or by time is not complete, and is left out of the means unless no step is whole. Statistics are derived
        anew, and event ids are renumbered.

        Parameters
        ----------
        steps : int or iterable of int, optional
            The ids of the steps to keep, as in the `step` column of `steps`. By default all are kept.
        device : int, optional
            The id of the device to keep. By default all are kept.
        phase : {"prefill", "decode", "mixed", "train"}, optional
            Keep the steps of this phase.
        range : str, optional
            The name of a range, as in `ranges`. Keep the kernels that were launched in it, and its free time.
        start_us, end_us : float, optional
            Keep the time between these two, and the kernels that start in it. They are microseconds since the first
            event, as in ``plot.timeline``.

        Returns
        -------
        Profile
            A new one, with every method of this one.

        Raises
        ------
        OptionError
            If the profile has no such step, device, phase, range or time, or nothing meets them all.
        MissingDataError
            If the profile has no ids of steps or devices, no phases, or no ranges with links to their kernels.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> p.select(steps=[6, 7]).step_trace["step"].tolist()
        [6, 7]
        >>> p.select(start_us=8000, end_us=12000).steps[["step", "step_us", "complete"]]
           step  step_us  complete
        0     6   4000.0     False
        """
        return Profile(selected(self._results, Choice.checked(steps, device, phase, range, start_us, end_us)))

    def sql(self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None) -> pd.DataFrame:
        """Run a DuckDB query over the profile's tables. It runs in memory, without access to files or the network.

        Parameters
        ----------
        query : str
            The query. Tables have the names of their attributes, such as ``kernels``. Quote the column ``"group"``.
        parameters : sequence or mapping, optional
            The values for the query's ``?`` places in order, or for its ``$name`` places by name.

        Returns
        -------
        DataFrame
            The columns that the query selects. Whole numbers stay exact.

        Raises
        ------
        OptionError
            If the query fails.
        MissingDataError
            If it names a table that was not recorded.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> p.sql("SELECT step, count(*) AS n FROM kernels WHERE type = ? GROUP BY step ORDER BY step", ["MatMulV3"])
           step   n
        0     6  27
        1     7  27
        2     8  27
        """
        from npuprof_nb.analysis.sql import run_sql  # DuckDB is slow to import.

        return run_sql(query, parameters, self._results.table)

    @property
    def plot(self) -> Plots:
        """The plots, as methods: breakdown, hotspots, steps, modules, memory, segments, roofline and timeline.

        Each returns its matplotlib Axes, as in ``p.plot.hotspots(top=5)``.
        """
        from npuprof_nb.api.plotting import Plots  # matplotlib is slow to import.

        return Plots(self._results)

    def explore(self) -> Explorer:
        """Open the profile's tables in tabs, with widgets to filter, group and sort them.

        Returns
        -------
        Explorer
            It displays in a notebook's cell. Its `table` is what is on screen, and its `code` the call that gives that.

        Examples
        --------
        >>> import npuprof_nb
        >>> explorer = npuprof_nb.sample().explore()
        >>> explorer.controls["step"].value = 7
        >>> explorer.code
        'p.select(steps=7).steps'
        """
        from npuprof_nb.api.exploring import explorer  # ipywidgets is slow to import.

        return explorer(self)

    def timeline(
        self,
        *,
        python: bool = False,
        critical_path: bool = False,
        at: object = None,
        start_us: float | None = None,
        end_us: float | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
    ) -> TimelineView:
        """Open a timeline of the host's events and the device's kernels, to zoom and search in the cell.

        Parameters
        ----------
        python : bool, default False
            Add lanes for the Python calls, where those were recorded.
        critical_path : bool, default False
            Start with the `critical_path` underlined, and all other work faded. A button turns it on and off.
        at : row of a table, optional
            Open at this row's place, and mark it: a row with a start_ns, such as a gap, a layer or a kernel, or the
            longest instance of a row of `advise`, `hotspots`, `modules`, `communication`, `ranges` or `typical_layer`.
        start_us, end_us : float, optional
            Open at this stretch, in microseconds since the first event.
        start_ns, end_ns : int, optional
            The same, as the instants that the tables have.

        Returns
        -------
        TimelineView
            It displays in a notebook's cell. ``plot.timeline()`` is the still form.

        Raises
        ------
        OptionError
            If the stretch lies outside the capture, or `at` is no such row.
        MissingDataError
            If the profile has neither kernels nor host events, or the kernels lack their start times. With
            `critical_path`, also if its steps cannot be replayed, and with `at` if that has no place in time.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> p.timeline(at=p.advise().iloc[0])
        Timeline of Ascend910B3, rank 0, L2, 3 steps
        """
        from npuprof_nb.api.locating import Stretch
        from npuprof_nb.api.timelines import timeline_view

        python, critical_path = switch("python", python), switch("critical_path", critical_path)
        stretch = Stretch(start_us, end_us, start_ns, end_ns, at)
        return timeline_view(self, stretch, python=python, critical_path=critical_path)

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write the verdict, findings, plots and the top of each table as one HTML file that stands alone.

        Parameters
        ----------
        path : str or path
            The file to write, ending in ``.html`` or ``.htm``, or in ``.md`` for the short text of `to_markdown`.
            Missing folders are made, and an earlier file is replaced.
        redact : bool, default False
            Remove host names, user names, folders, addresses and environment values. File names and line numbers stay,
            and so do shapes and the names of modules and operators.

        Returns
        -------
        Path
            The file that was written.

        Raises
        ------
        OptionError
            If `path` is a folder, or has another ending.
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> print(npuprof_nb.sample("transformer-l0").report("run.html", redact=True))
        run.html
        """
        from npuprof_nb.api.reporting import write_report  # Nothing else needs its imports.

        if is_markdown(path):
            return write_page(path, self.to_markdown(redact))
        return write_report(self._results_to_share(redact), target_path(path), Painter())

    def save(self, path: Target, redact: bool = False) -> Path:
        """Write every table to one compact file, which `load` reopens in this and every later release.

        Parameters
        ----------
        path : str or path
            The file to write, ending in ``.npuprof``. Missing folders are made, and an earlier file is replaced.
        redact : bool, default False
            Remove host names, user names, folders, addresses and environment values, as in `report`.

        Returns
        -------
        Path
            The file that was written.

        Raises
        ------
        OptionError
            If `path` is a folder, or has another ending.
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> file = npuprof_nb.sample().select(steps=7).save("step7.npuprof")
        >>> npuprof_nb.load(file).step_trace["step"].tolist()
        [7]
        """
        target = target_path(path, saved.SUFFIX)
        return saved.write(self._results_to_share(redact).source, target)

    def to_perfetto(self, path: Target) -> Path:
        """Write the host's events, the kernels and their launches as a trace for Perfetto. `load` reads it back.

        Parameters
        ----------
        path : str or path
            The file to write, ending in ``.json``, or in ``.json.gz`` to compress it. Missing folders are made. An
            earlier file is replaced only if the kit wrote it.

        Returns
        -------
        Path
            The file that was written.

        Raises
        ------
        OptionError
            If `path` is a folder, or has another ending.
        MissingDataError
            If the profile has neither kernels nor host events, or the kernels lack their start times.
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> print(npuprof_nb.sample().to_perfetto("run.json.gz"))
        run.json.gz
        """
        from npuprof_nb.readers.formats.perfetto import writer

        target = target_path(path, ".json", ".json.gz")
        info = self.info
        events, kernels, launches = self._results.analyses().timeline_tables()
        others = {}
        for name in ("collectives", "step_marks", "left_out"):
            with suppress(MissingDataError, ReadError):  # The timeline does without them.
                others[name] = self._results.catalog.table(name)
        return writer.write(info, events, kernels, launches, self._results.source.host_step_us(), target, **others)

    def to_markdown(self, redact: bool = False) -> str:
        """Return the verdict, the findings and their evidence as short Markdown, for a ticket or a coding agent.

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
        >>> print(npuprof_nb.sample().to_markdown().splitlines()[0])
        **Computing bounds the step: the device computes for 75% of its 48.2 ms.**
        """
        from npuprof_nb.api.reporting import markdown_report

        return markdown_report(self._results_to_share(redact))

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as plain data, as ``npuprof summary --json`` prints it.

        Returns
        -------
        dict
            Only values that JSON can hold, with None for whatever is unknown.

            - info: the fields of `info`, but for its metadata.
            - verdict, bound: what bounds the step, as a sentence and as ``computing``, ``communication`` or ``idle``.
              Without a verdict, the sentence says why, and bound is None.
            - confidence: ``sure``, ``doubtful`` where the verdict gives a reason for doubt, or ``none``.
            - per: what the times cover, a ``step``, or the ``capture`` where the number of steps is unknown.
            - kernels: how many ``compute``, ``communication`` and ``copy`` kernels the whole capture has.
            - split: step_us, its parts computing_us, exposed_communication_us and free_us, and overlapped_us.
            - phase, serving: in serving, the phase that the bound and the split are of, and the rows of `serving`, each
              with its own bound and verdict.
            - layers: how many layers the kernels show, their kinds, and the share of compute time that they explain.
            - utilization: the figures of `utilization`, or None where the work is unknown.
            - host_step_us: how long a step takes on the host.
            - steps: the split of each step that has an id, whether it is complete, and its phase.
            - hotspots, findings: the first rows of `hotspots`, here per step, and of `advise`.
            - memory: the peak and who holds it, the leaks, the segments, and the cause of running out of memory.
            - audit: the rows of `audit`.
            - notes: the sentences of `notes`, but for those on rules that were not checked.

        Examples
        --------
        >>> import npuprof_nb
        >>> summary = npuprof_nb.sample().to_dict()
        >>> summary["bound"], round(summary["split"]["step_us"])
        ('computing', 48246)
        """
        return summary_view.as_data(summarize(self._results, with_memory=True))

    def __repr__(self) -> str:
        return summary_view.page(summarize(self._results)).as_text()

    def _repr_html_(self) -> str:
        return summary_view.page(summarize(self._results)).as_html()

    def _results_to_share(self, redact: bool) -> Results:
        """Return the results to write to a file: this profile's own, or those of its redacted source."""
        if not switch("redact", redact):
            return self._results
        [source] = redacted(self._results.source)
        return Results(source)


def _table_attribute(name: str) -> property:
    """Return the property of `Profile` that gives a fresh copy of a table."""

    def copy_of_table(profile: Profile) -> pd.DataFrame:
        # From version 3, pandas copies on write, and a shallow copy is enough.
        return profile._results.table(name).copy(deep=pd.__version__.startswith("2."))

    table = TABLES[name]
    columns = f"Columns: {', '.join(table.columns)}. {table.legend}"
    raises = f"Raises MissingDataError if the profile holds no {table.holds}. {table.remedy}"
    paragraphs = [table.description, textwrap.fill(columns, _HELP_WIDTH), textwrap.fill(raises, _HELP_WIDTH)]
    return property(copy_of_table, doc="\n\n".join(paragraphs))


for _name in PUBLIC_TABLES:
    setattr(Profile, _name, _table_attribute(_name))
