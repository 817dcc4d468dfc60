"""The rows of the environment check, as text and as HTML."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass
from typing import Literal

from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.views.templating import render

_COLOURS = {"ok": "#2e9e5b", "info": "#4c8fd6", "warning": "#f08c1a", "failed": "#e0483e", "skipped": "#9aa0a6"}
_TEXT_WIDTH = 100
_STATUS_WIDTH = 8
_NAME_WIDTH = 14
# A remedy stands under what was found: past the status, the name and the space after each.
_REMEDY_ARROW = " " * (_STATUS_WIDTH + 1 + _NAME_WIDTH + 1) + "-> "
_DOUBLE_WIDTH = re.compile(r"[\u3000-\u9fff\uff01-\uff60]")


@dataclass(frozen=True)
class Check:
    """The outcome of one check: what was found, and what to do about it."""

    name: str
    status: Literal["ok", "info", "warning", "failed", "skipped"]
    found: str
    remedy: str = ""


@dataclass(frozen=True, repr=False)
class Checkup:
    """All checks for a device such as ``npu:0``. It displays as a table."""

    device: str
    checks: list[Check]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return all(check.status != "failed" for check in self.checks)

    def _verdict(self) -> str:
        if self.ok:
            return tr("Ready to capture on {device}.", device=self.device)
        verdict = tr("Not ready to capture on {device}.", device=self.device)
        backend = self.device.partition(":")[0]
        if traits_of(backend).runs_on_cann:
            return sentences(verdict, tr("Without an NPU, try --device cuda:0 or --device cpu."))
        return verdict

    def __repr__(self) -> str:
        lines = [self._verdict(), ""]
        for check in self.checks:
            lines.append(f"{check.status:<{_STATUS_WIDTH}} {check.name:<{_NAME_WIDTH}} {check.found}")
            lines += _remedy_lines(check.remedy)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render("checks.html", verdict=self._verdict(), checks=self.checks, colours=_COLOURS)


def _remedy_lines(remedy: str) -> list[str]:
    """Wrap a remedy. Meanwhile each Chinese character has a filler after it, since it takes two columns."""
    filled = _DOUBLE_WIDTH.sub(lambda character: f"{character[0]}\0", remedy)
    lines = textwrap.wrap(filled, _TEXT_WIDTH, initial_indent=_REMEDY_ARROW, subsequent_indent=" " * len(_REMEDY_ARROW))
    return [line.replace("\0", "") for line in lines]
