"""``npuprof config``: the configuration that switches profiling on in a framework."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from typing import Any

from npuprof_nb.capture.flags import add_capture_flags
from npuprof_nb.commands.shared import print_json
from npuprof_nb.model.language import tr
from npuprof_nb.model.settings import options_from
from npuprof_nb.views.snippets import FRAMEWORKS, snippet_for


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``config`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser(
        "config",
        help="print the configuration that switches profiling on in a framework",
        usage="npuprof config [FRAMEWORK] [flags]",
        description="The snippet goes to stdout. Where the capture will differ from the flags, a note goes to stderr.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "framework", nargs="?", metavar="FRAMEWORK", help=f"{', '.join(FRAMEWORKS)}; without one, they are listed"
    )
    add_capture_flags(parser)
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Print the framework's snippet, or the list of frameworks."""
    options = options_from(vars(arguments))
    if arguments.framework is None:
        _list_frameworks(as_json=arguments.json)
        return
    snippet = snippet_for(arguments.framework, options)
    if arguments.json:
        print_json(asdict(snippet) | {"text": snippet.text})
        return
    print(snippet.text, flush=True)
    for remark in snippet.remarks:
        print(remark, file=sys.stderr)


def _list_frameworks(*, as_json: bool) -> None:
    if as_json:
        print_json({"frameworks": {name: tr(framework.takes) for name, framework in FRAMEWORKS.items()}})
        return
    width = max(map(len, FRAMEWORKS))
    for name, framework in FRAMEWORKS.items():
        print(f"{name:<{width}}  {tr(framework.takes)}")
