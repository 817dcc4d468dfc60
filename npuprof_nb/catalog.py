"""Where each table of a profile comes from: the files, other tables, or a wider profile."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import pandas as pd

from npuprof_nb.analysis import selection
from npuprof_nb.analysis.advice import Advice
from npuprof_nb.analysis.evidence import Evidence
from npuprof_nb.analysis.host import derive_api_statistic, derive_operators
from npuprof_nb.analysis.hotspots import Only, derive_op_statistic, hotspots, hotspots_from_statistic, kernel_columns
from npuprof_nb.analysis.step_trace import derive_step_trace
from npuprof_nb.analysis.summary import count_steps, hotspots_per_step, kernel_steps
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.info import Info
from npuprof_nb.readers.kernel_names import collective_type, map_distinct
from npuprof_nb.readers.source import Source
from npuprof_nb.tables import TABLES, conform


class Catalog:
    """The tables of a source, completed by those that can be derived. They are shared, and must not be changed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._evidence: dict[bool, Evidence] = {}
        self._advice: dict[Evidence, Advice] = {}
        self._derived: dict[str, pd.DataFrame | None] = {}

    @cached_property
    def info(self) -> Info:
        info = self.source.info()
        if info.steps is not None:
            return info
        return replace(info, steps=count_steps(self.source.table("step_trace")) or count_steps(self.quick("kernels")))

    def find(self, name: str) -> pd.DataFrame | None:
        table = self.source.table(name)
        if table is not None and (len(table) or name not in ("step_trace", "op_statistic")):
            return table
        if name not in self._derived:
            self._derived[name] = self._derive(name)
        return table if self._derived[name] is None else self._derived[name]

    def quick(self, name: str) -> pd.DataFrame | None:
        """The table, unless it would mean waiting for a large trace."""
        return None if self.source.is_slow(name) else self.find(name)

    def need(self, name: str) -> pd.DataFrame:
        """``clock`` stands for the counters, of which only the clock frequency need be there."""
        table, name = (self.source.sketch("counters"), "counters") if name == "clock" else (self.find(name), name)
        if table is None:
            raise MissingDataError(f"{self.source.info().path} holds no {TABLES[name].holds}. {TABLES[name].remedy}")
        return table

    def need_quickly(self, name: str) -> pd.DataFrame:
        if self.source.is_slow("counters" if name == "clock" else name):
            raise MissingDataError(f"{name} needs the trace, which is large and has not been read.")
        return self.need(name)

    def evidence(self, *, quick: bool = False) -> Evidence:
        """The analyses. With `quick` they do without a large trace that has not been read."""
        quick = quick and self.source.is_slow("events")
        if quick not in self._evidence:
            table = self.need_quickly if quick else self.need
            self._evidence[quick] = Evidence(self.info, table, partial(self.source.gaps, quick=quick))
        return self._evidence[quick]

    def advice(self, *, quick: bool) -> Advice:
        evidence = self.evidence(quick=quick)
        if evidence not in self._advice:
            self._advice[evidence] = Advice(evidence)
        return self._advice[evidence]

    def hotspots_per_step(self, by: str, top: int | None = None) -> pd.DataFrame:
        kernels = None if self.quick("kernels") is None else self.evidence().attributed(by)
        statistic = self.need("op_statistic") if kernels is None else None
        return hotspots_per_step(kernels, statistic, kernel_steps(self.info, kernels), by, top)

    def hotspots(self, by: str, top: int | None, only: Only) -> pd.DataFrame:
        """From the kernels, or else from the vendor's statistics."""
        wanted = kernel_columns(by, only)
        kernels = self.source.columns("kernels", wanted) if wanted and not self.source.is_slow("kernels") else None
        if kernels is not None:
            return hotspots(kernels, by, top, only)
        statistic = self.source.table("op_statistic") if self.quick("kernels") is None and only == Only() else None
        if statistic is not None:
            return hotspots_from_statistic(statistic, by, top)
        return hotspots(self.evidence().attributed(by), by, top, only)

    def _derive(self, name: str) -> pd.DataFrame | None:
        if name in ("operators", "api_statistic"):
            if (events := self.find("events")) is None:
                return None
            if name == "api_statistic":
                return derive_api_statistic(events)
            launches = None
            with suppress(MissingDataError):  # Device times are then unknown.
                launches = None if self.info.backend == "cpu" else self.find("launches")
            return derive_operators(events, self.find("kernels"), launches)
        derive = _FROM_KERNELS.get(name)
        return None if derive is None or (kernels := self.find("kernels")) is None else derive(kernels)


def _collectives(kernels: pd.DataFrame) -> pd.DataFrame:
    rows = kernels[kernels["kind"] == "communication"]
    names = rows["collective"].fillna(rows["name"]) if "collective" in rows else rows["name"]
    table = rows.filter(["step", "name", "group", "start_ns", "duration_us"])
    return conform("collectives", table.assign(type=map_distinct(names, collective_type)))


def _no_links(kernels: pd.DataFrame) -> pd.DataFrame | None:
    """Without communication there is known to be no traffic."""
    return None if (kernels["kind"] == "communication").any() else conform("links")


_FROM_KERNELS = {
    "op_statistic": derive_op_statistic,
    "step_trace": derive_step_trace,
    "collectives": _collectives,
    "links": _no_links,
}

# Tables that cannot be filtered, and what each can be derived from instead.
_WITHOUT_STEPS = ("op_statistic", "operators", "api_statistic", "l2_cache")
_WITHOUT_DEVICES = ("op_statistic", "operators", "collectives", "links")
_BASES = {"op_statistic": "kernels", "collectives": "kernels", "operators": "events", "api_statistic": "events"}


class Selection(Source):
    """Some steps or one device of a wider profile. Totals for the whole of it are left to be derived anew."""

    def __init__(self, whole: Catalog, steps: list[int] | None, device: int | None) -> None:
        super().__init__()
        self._whole, self._steps, self._device = whole, steps, device
        listing = whole.quick("kernels")
        listing = whole.need("step_trace") if listing is None else listing
        self._check(listing["step"], steps, "step", "Capture with --level L1, and call prof.step().")
        self._check(listing["device"], None if device is None else [device], "device", "It is of one device only.")
        self._drops_devices = device is not None and listing["device"].nunique() > 1
        if not self._drops_devices:  # ROCm gives one GPU different numbers in its kernels and its memory events.
            self._device = None

    @staticmethod
    def _check(column: pd.Series, asked: list[int] | None, what: str, remedy: str) -> None:
        present = sorted(column.dropna().unique().tolist())
        if asked is not None and not present:
            raise MissingDataError(f"This profile has no {what} ids. {remedy}")
        if absent := sorted(set(asked or []) - set(present)):
            listed = ", ".join(map(str, present)) if len(present) <= 20 else f"{present[0]} to {present[-1]}"
            raise OptionError(f"This profile has no {what} {absent[0]}. Its {what}s are {listed}.")

    def info(self) -> Info:
        return self._whole.info if self._steps is None else replace(self._whole.info, steps=len(self._steps))

    def gaps(self, *, quick: bool = False) -> pd.DataFrame | None:
        gaps = self._whole.evidence(quick=quick).gaps
        return gaps[selection.rows_of(gaps, self._steps, self._device)].reset_index(drop=True)

    def recorded(self) -> set[str]:
        return self._whole.source.recorded()

    def host_step_us(self) -> float | None:
        return self._whole.source.host_step_us() if self._steps is None else None

    def is_slow(self, name: str) -> bool:
        by_time = self._steps is not None and name in ("memory", "operator_memory")  # They need the steps' times.
        return self._whole.source.is_slow("events" if by_time else name)

    def notes(self) -> list[str]:
        return self._whole.source.notes()

    def read(self, name: str) -> pd.DataFrame | None:
        if (self._steps is not None and name in _WITHOUT_STEPS) or (self._drops_devices and name in _WITHOUT_DEVICES):
            basis = _BASES.get(name)
            if (basis is None or self.table(basis) is None) and self._whole.find(name) is not None:
                raise MissingDataError(
                    f"The files give {name} only for the whole capture. Ask the Profile before select."
                )
            return None
        table = self._whole.find(name)
        if table is None:
            return None
        if name == "events":
            return selection.narrow_events(table, self._kept_events)
        if name == "launches":
            kept_kernels = selection.rows_of(self._whole.need("kernels"), self._steps, self._device)
            kernel, event = (
                selection.renumbered(table["kernel"], kept_kernels),
                selection.renumbered(table["event"], self._kept_events),
            )
            return pd.DataFrame({"kernel": kernel, "event": event}).dropna()
        return table[selection.rows_of(table, self._steps, self._device) & self._in_time(name, table)]

    @cached_property
    def _spans(self) -> pd.DataFrame:
        assert self._steps is not None
        spans = selection.step_spans(self._steps, self._whole.find("events"), self._whole.find("kernels"))
        if spans.empty:
            raise MissingDataError(
                "When these steps ran is unknown: that needs the trace, or kernels with exact start times."
            )
        return spans

    def _in_time(self, name: str, table: pd.DataFrame) -> pd.Series | bool:
        """Rows without a step belong by their time, and an allocation for as long as it lives."""
        start, end = ("allocated_ns", "released_ns") if name == "operator_memory" else ("time_ns", "time_ns")
        if self._steps is None or start not in table:
            return True
        if len(table) and table[start].isna().all() and table[end].isna().all():
            raise MissingDataError(f"{name} cannot be narrowed to steps without its times. Load the original file.")
        return selection.touches(self._spans, table[start], table[end])

    @cached_property
    def _kept_events(self) -> pd.Series:
        """Whatever overlaps the steps, so the Python calls around them too."""
        events = self._whole.need("events")
        if self._steps is None:
            return pd.Series(True, index=events.index)
        return selection.touches(self._spans, events["start_ns"], selection.end_ns(events))
