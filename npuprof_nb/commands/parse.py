"""``npuprof parse``: raw captures into tables."""

from __future__ import annotations

import argparse
from typing import Any

import npuprof_nb
from npuprof_nb.commands.shared import print_json


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``parse`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("parse", help="turn raw captures into tables; needs CANN and torch_npu")
    parser.add_argument("path", metavar="PATH", help="a capture's folder, or a folder above it")
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Parse the captures that need it, and print their folders."""
    folders = [str(folder) for folder in npuprof_nb.parse(arguments.path)]
    if arguments.json:
        print_json({"parsed": folders})
    elif folders:
        print("\n".join(f"Parsed {folder}" for folder in folders))
    else:
        print("Everything there is parsed already.")
