"""What several subcommands share."""

from __future__ import annotations

import argparse
import json
from typing import Any

from npuprof_nb.api.flags import add_encoding_flag


def add_profile_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `npuprof_nb.load`."""
    parser.add_argument("path", metavar="PATH", help="a capture's folder, a folder above it, or one of its files")
    parser.add_argument("--rank", type=int, help="the rank to open, where PATH holds several")
    add_encoding_flag(parser)


def print_json(data: dict[str, Any]) -> None:
    """Print a command's result for ``--json``."""
    print(json.dumps(data, indent=2))
