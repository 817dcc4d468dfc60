"""``npuprof report``: one profile as a report, a saved file, a trace or an executed notebook."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import npuprof_nb
from npuprof_nb.commands.shared import add_profile_arguments, print_json
from npuprof_nb.errors import OptionError
from npuprof_nb.support.garbage import first_imports
from npuprof_nb.support.output import HTML_SUFFIXES, MARKDOWN_SUFFIX, REPORT_SUFFIXES, target_path
from npuprof_nb.views.plots.painter import quickest_painter


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``report`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("report", help="write a report, an analysis notebook, a saved profile or a trace")
    add_profile_arguments(parser)
    endings = "its ending chooses: .html, .md, .ipynb, .npuprof, or .json for Perfetto (default: npuprof_report.html)"
    parser.add_argument("-o", "--output", metavar="FILE", default="npuprof_report.html", help=endings)
    parser.add_argument("--redact", action="store_true", help="keep hosts, users, folders and addresses out of it")
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Write the file, and print its path."""
    file = _write(arguments)
    if arguments.json:
        print_json({"file": str(file)})
    else:
        print(f"Wrote {file}")


def _write(arguments: argparse.Namespace) -> Path:
    """Write the kind of file that the output's ending calls for."""
    target = target_path(arguments.output, *REPORT_SUFFIXES, ".ipynb", ".npuprof", ".json", ".json.gz")
    ending = target.suffix.lower()
    options = {"rank": arguments.rank, "encoding": arguments.encoding}
    if ending in HTML_SUFFIXES:
        with quickest_painter() as painter:  # Its worker starts up while this process imports pandas.
            with first_imports():
                from npuprof_nb.api.loading import load
                from npuprof_nb.api.reporting import write_report

            profile = load(arguments.path, **options)
            return write_report(profile._results_to_share(arguments.redact), target, painter)
    profile = npuprof_nb.load(arguments.path, **options)
    if ending == MARKDOWN_SUFFIX:
        return profile.report(target, arguments.redact)
    if ending == ".npuprof":
        return profile.save(target, arguments.redact)
    if arguments.redact:
        raise OptionError(
            "--redact applies to .html, .md and .npuprof. Write a redacted .npuprof, and start from that."
        )
    if ending == ".ipynb":
        from npuprof_nb.api.notebook import write_notebook

        return write_notebook(profile, arguments.path, options, target)
    return profile.to_perfetto(target)
