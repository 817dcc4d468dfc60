"""The flags of a watch, which ``%%npu_watch`` and ``npuprof watch`` share."""

from __future__ import annotations

import argparse
from dataclasses import fields

from npuprof_nb.model.options import STEP_KINDS
from npuprof_nb.model.watch_options import LOOPBACK, WatchOptions


def add_watch_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each option of a watch. One that is not given is None."""
    group = parser.add_argument_group("Watching")
    group.add_argument("--dir", metavar="FOLDER", help="the folder of the logs (default: a new one in ./npu-profiling)")
    group.add_argument(
        "--capture-slow",
        action="store_true",
        default=None,
        help="profile a few healthy steps, and a few as a slowdown begins",
    )
    group.add_argument(
        "--tokens-per-step", type=float, metavar="N", help="the tokens or samples that a rank takes in a step"
    )
    group.add_argument(
        "--prometheus-port", type=int, metavar="PORT", help="serve the figures on this port, plus LOCAL_RANK"
    )
    group.add_argument("--prometheus-host", metavar="HOST", help=f"the address to serve them on (default {LOOPBACK})")
    group.add_argument("--step", metavar="KIND", help=f"what ends a step: {', '.join(STEP_KINDS)} (default auto)")


def options_from_flags(namespace: argparse.Namespace) -> WatchOptions:
    """Return the options that the flags of `add_watch_flags` stand for, or raise OptionError for a bad value."""
    given = {field.name: getattr(namespace, field.name) for field in fields(WatchOptions)}
    return WatchOptions(**{name: value for name, value in given.items() if value is not None})
