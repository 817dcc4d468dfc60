"""Some steps or one device of a profile, as a source of its own."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.steps import narrowing
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.info import Info
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.source import Source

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
        gaps = self._whole.analyses(quick=quick).gaps
        return gaps[narrowing.rows_of(gaps, self._steps, self._device)].reset_index(drop=True)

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
            return narrowing.narrow_events(table, self._kept_events)
        if name == "launches":
            kept_kernels = narrowing.rows_of(self._whole.need("kernels"), self._steps, self._device)
            kernel, event = (
                narrowing.renumbered(table["kernel"], kept_kernels),
                narrowing.renumbered(table["event"], self._kept_events),
            )
            return pd.DataFrame({"kernel": kernel, "event": event}).dropna()
        return table[narrowing.rows_of(table, self._steps, self._device) & self._in_time(name, table)]

    @cached_property
    def _spans(self) -> pd.DataFrame:
        assert self._steps is not None
        spans = narrowing.step_spans(self._steps, self._whole.find("events"), self._whole.find("kernels"))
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
        return narrowing.touches(self._spans, table[start], table[end])

    @cached_property
    def _kept_events(self) -> pd.Series:
        """Whatever overlaps the steps, so the Python calls around them too."""
        events = self._whole.need("events")
        if self._steps is None:
            return pd.Series(True, index=events.index)
        return narrowing.touches(self._spans, events["start_ns"], narrowing.end_ns(events))
