"""``npuprof what-if``: what the step of one profile would take after a change, or else its critical path."""

from __future__ import annotations

import argparse
import math
from dataclasses import replace
from typing import Any

import npuprof_nb
from npuprof_nb.commands.shared import add_profile_arguments, print_json
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown

_GONE = "gone"
_EXAMPLES = 'matmul=2 or "data loading=inf"'


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``what-if`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("what-if", help="predict the step with some work faster, or list its critical path")
    add_profile_arguments(parser)
    changes = parser.add_argument(
        "changes",
        nargs="+",
        default=[],
        metavar="KEY=TIMES",
        help=f"how many times as fast some work becomes, as in {_EXAMPLES}. A key is a kernel category or type, a "
        "module, a range, a gap's cause, host or communication. Without any, the critical path is listed",
    )
    changes.required = False  # With nargs="*", Python before 3.12 refuses changes that follow a flag.
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Print the estimate for the changes, or the critical path if there are none."""
    faster = _speedups(arguments.changes)
    profile = npuprof_nb.load(arguments.path, arguments.rank, encoding=arguments.encoding)
    if not faster:
        _print_critical_path(profile, as_json=arguments.json)
    elif arguments.json:
        print_json(profile.what_if(faster).to_dict())
    else:
        print(profile.what_if(faster))


def _speedups(changes: list[str]) -> dict[str, float]:
    """Return how many times as fast each key becomes. A key may itself hold ``=``."""
    faster = {}
    for change in changes:
        key, _, times = change.rpartition("=")
        if not key:
            raise OptionError(f"A change is written KEY=TIMES, as in {_EXAMPLES}, not {shown(change)}.")
        if key in faster:
            raise OptionError(f"{shown(key)} is given twice.")
        faster[key] = _times(key, times)
    return faster


def _times(key: str, text: str) -> float:
    """Return the number in ``2``, ``2x``, ``inf`` or ``gone``."""
    if text == _GONE:
        return math.inf
    try:
        times = float(text.removesuffix("x"))
    except ValueError:
        times = math.nan
    if not times > 0:
        raise OptionError(f"{shown(key)} needs a number above 0, or inf for work that is gone, not {shown(text)}.")
    return times


def _print_critical_path(profile: npuprof_nb.Profile, *, as_json: bool) -> None:
    # These import pandas, which --help does without.
    from npuprof_nb.analysis.replay.critical_path import by_kind, critical_path
    from npuprof_nb.views import wording
    from npuprof_nb.views.pages import critical_path as view

    analyses = profile._results.analyses()
    table = by_kind(analyses, critical_path(analyses))
    steps = analyses.steps
    basis = wording.basis(replace(analyses.info, steps=steps.count), steps.devices, steps.phase)
    audit = profile._results.audit(quick=True)
    if as_json:
        print_json(view.as_data(table, basis, audit))
    else:
        print(view.page(table, analyses.info, basis, audit).as_text())
