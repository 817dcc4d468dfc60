"""The rows of the environment check, as text and as HTML."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Literal

from npuprof_nb.views.templating import render

_COLOURS = {"ok": "#2e9e5b", "warning": "#f08c1a", "failed": "#e0483e", "skipped": "#9aa0a6"}


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    found: str
    remedy: str = ""


@dataclass(frozen=True, repr=False)
class Checkup:
    """It displays as a table. `ok` says whether no check failed."""

    device: str
    checks: list[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def _verdict(self) -> str:
        if self.ok:
            return f"Ready to capture on {self.device}."
        hint = " Without an NPU, try --device cuda:0 or --device cpu." if self.device.startswith("npu") else ""
        return f"Not ready to capture on {self.device}.{hint}"

    def __repr__(self) -> str:
        lines = [self._verdict(), ""]
        for check in self.checks:
            lines.append(f"{check.status:<8} {check.name:<14} {check.found}")
            lines += textwrap.wrap(check.remedy, 100, initial_indent=" " * 24 + "-> ", subsequent_indent=" " * 27)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("checks.html", verdict=self._verdict(), checks=self.checks, colours=_COLOURS)
