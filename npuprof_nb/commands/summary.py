"""``npuprof summary``: what bounds the step of one profile."""

from __future__ import annotations

import argparse
from typing import Any

from npuprof_nb.commands.shared import add_profile_arguments, print_json
from npuprof_nb.support.garbage import first_imports


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``summary`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("summary", help="say what bounds the step, and list the hotspots")
    add_profile_arguments(parser)
    parser.add_argument("--peak-tflops", type=float, metavar="TFLOPS", help="one device's peak TFLOP/s, for the MFU")
    parser.add_argument(
        "--flops-per-step", type=float, metavar="FLOPS", help="the model's work in a step on one device, for the MFU"
    )
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Print the summary of one profile."""
    with first_imports():  # They bring in pandas, which --help does without.
        from npuprof_nb.api.loading import load
        from npuprof_nb.views.pages import summary as summary_view

    profile = load(arguments.path, arguments.rank, encoding=arguments.encoding)
    summary = profile._summary(arguments.peak_tflops, arguments.flops_per_step, with_memory=arguments.json)
    if arguments.json:
        print_json(summary_view.as_data(summary))
    else:
        print(summary_view.page(summary).as_text())
