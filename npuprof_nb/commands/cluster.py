"""``npuprof cluster``: the rank or link that holds a job up."""

from __future__ import annotations

import argparse
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from npuprof_nb.api.flags import add_encoding_flag
from npuprof_nb.commands.shared import print_json
from npuprof_nb.errors import OptionError
from npuprof_nb.support.garbage import first_imports
from npuprof_nb.support.output import REPORT_SUFFIXES, target_path

_CONNECT_TIMEOUT_S = 10


def add_parser(subcommands: Any) -> argparse.ArgumentParser:
    """Add ``cluster`` to the subcommands, and return its parser."""
    parser = subcommands.add_parser("cluster", help="find the rank or link that holds a job up")
    parser.add_argument("path", metavar="PATH", help="a folder above the ranks' captures, or an archive of it")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see PATH")
    parser.add_argument("--stages", type=int, metavar="N", help="the number of pipeline stages, if they are not found")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the report to this .html or .md file")
    parser.add_argument("--redact", action="store_true", help="keep hosts, users and addresses out of that file")
    add_encoding_flag(parser)
    return parser


def run(arguments: argparse.Namespace) -> None:
    """Print the verdict on a job's ranks, and write the report if one is asked for."""
    if arguments.output:
        target_path(arguments.output, *REPORT_SUFFIXES)  # A bad name is refused before the ranks are read.
    elif arguments.redact:
        raise OptionError("--redact applies to the report. Add -o FILE.html.")
    with first_imports():
        from npuprof_nb.api.cluster import load_cluster

    with _dask_client(arguments.scheduler) as client:
        cluster = load_cluster(arguments.path, client, stages=arguments.stages, encoding=arguments.encoding)
    if arguments.json:
        print_json(cluster.to_dict())
    else:
        print(cluster)
    if arguments.output:
        file = cluster.report(arguments.output, arguments.redact)
        stream = sys.stderr if arguments.json else sys.stdout  # stdout is kept for the JSON.
        print(f"\nWrote {file}", file=stream)


def _dask_client(address: str | None) -> AbstractContextManager[object]:
    """Connect to a scheduler. Without an address, the context gives None."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client

        return Client(address, timeout=_CONNECT_TIMEOUT_S)
    except ImportError:
        raise OptionError("--scheduler needs Dask. Install the kit's extra `cluster`.") from None
    except (OSError, ValueError) as error:
        raise OptionError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` prints."
        ) from error
