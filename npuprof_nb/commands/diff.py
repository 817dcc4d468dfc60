"""``npuprof diff``: a profile against its baseline, rank by rank."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from npuprof_nb.api.flags import add_diff_flags
from npuprof_nb.commands.shared import print_json
from npuprof_nb.errors import RegressionError
from npuprof_nb.support.garbage import first_imports


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``diff`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser(
        "diff", help="compare a profile with a baseline, by module", usage="npuprof diff PROFILE BASELINE [flags]"
    )
    add_diff_flags(parser)
    return parser


def run(arguments: argparse.Namespace) -> int:
    """Compare each pair of ranks, and return 1 if any is slower than allowed, or if a limit cannot cover them all."""
    with first_imports():
        from npuprof_nb.api.diff_files import compare_ranks

    ranks = []
    status = 0
    incomplete = None
    try:
        for compared in compare_ranks(vars(arguments)):
            files = [str(file) for file in compared.files]
            if arguments.json:
                outcome = {"rank": compared.rank, "files": files, "regression": bool(compared.regression)}
                ranks.append(outcome | compared.diff.to_dict())
            else:
                print(f"{compared.diff}\n\nWrote {', '.join(files)}\n")
            if compared.regression:
                status = 1
                print(f"npuprof: rank {compared.rank}: {compared.regression}", file=sys.stderr)
    except RegressionError as error:
        status = 1
        incomplete = str(error)
        print(f"npuprof: {error}", file=sys.stderr)
    if arguments.json:
        print_json({"ranks": ranks, "incomplete": incomplete})
    return status
