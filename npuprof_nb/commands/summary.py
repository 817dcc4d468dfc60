"""``npuprof summary``: what bounds the step of one profile."""

from __future__ import annotations

import argparse
from typing import Any

import npuprof_nb
from npuprof_nb.commands.shared import add_profile_arguments, print_json


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``summary`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("summary", help="say what bounds the step, and list the hotspots")
    add_profile_arguments(parser)
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Print the summary of one profile."""
    profile = npuprof_nb.load(arguments.path, arguments.rank, encoding=arguments.encoding)
    if arguments.json:
        print_json(profile.to_dict())
    else:
        print(profile)
