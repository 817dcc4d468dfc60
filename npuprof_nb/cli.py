"""The ``npuprof`` command."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence

import npuprof_nb


def _summary(arguments: argparse.Namespace) -> None:
    profile = npuprof_nb.load(arguments.path, rank=arguments.rank)
    print(json.dumps(profile.to_dict(), indent=2) if arguments.json else profile)


def _parse(arguments: argparse.Namespace) -> None:
    folders = [str(folder) for folder in npuprof_nb.parse(arguments.path)]
    if arguments.json:
        print(json.dumps({"parsed": folders}, indent=2))
    else:
        print("\n".join(f"Parsed {folder}" for folder in folders) or "Everything there is parsed already.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="npuprof", description="Read profiles of PyTorch on Ascend NPUs and GPUs.")
    parser.add_argument("--version", action="version", version=f"npuprof {npuprof_nb.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = commands.add_parser("summary", help="say what bounds the step, and list the hotspots")
    summary.add_argument("path", metavar="PATH", help="a capture's folder, a folder above it, or one of its files")
    summary.add_argument("--rank", type=int, help="the rank to open, where PATH holds several")
    summary.set_defaults(run=_summary)

    parse = commands.add_parser("parse", help="turn raw captures into tables; needs CANN and torch_npu")
    parse.add_argument("path", metavar="PATH", help="a capture's folder, or a folder above it")
    parse.set_defaults(run=_parse)

    for command in (summary, parse):
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the terminal's encoding lacks
    try:
        arguments.run(arguments)
    except npuprof_nb.NpuprofError as error:
        print(f"npuprof: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
