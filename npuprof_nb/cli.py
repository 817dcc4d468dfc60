"""The ``npuprof`` command."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict

import npuprof_nb
from npuprof_nb.api.diff_flags import add_diff_flags
from npuprof_nb.capture.flags import add_doctor_flags
from npuprof_nb.capture.launch.program import Launch, add_run_flags, run
from npuprof_nb.support.output import target_path


def _summary(arguments: argparse.Namespace) -> None:
    profile = npuprof_nb.load(arguments.path, rank=arguments.rank)
    print(json.dumps(profile.to_dict(), indent=2) if arguments.json else profile)


def _report(arguments: argparse.Namespace) -> None:
    from npuprof_nb.api.notebook import write

    file = write(arguments.path, arguments.rank, arguments.output, redact=arguments.redact)
    print(json.dumps({"file": str(file)}, indent=2) if arguments.json else f"Wrote {file}")


def _diff(arguments: argparse.Namespace) -> int:
    from npuprof_nb.api.diff_files import compare_ranks

    results, failed = [], False
    for each in compare_ranks(vars(arguments)):
        files = list(map(str, each.files))
        if arguments.json:
            results.append(
                {"rank": each.rank, "files": files, "regression": bool(each.regression)} | each.diff.to_dict()
            )
        else:
            print(f"{each.diff}\n\nWrote {', '.join(files)}\n")
        if each.regression:
            failed = True
            print(f"npuprof: rank {each.rank}: {each.regression}", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"ranks": results}, indent=2))
    return int(failed)


def _scheduler(address: str | None) -> AbstractContextManager[object]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client

        return Client(address, timeout=10)
    except ImportError:
        raise npuprof_nb.OptionError("--scheduler needs Dask. Install the kit's extra `cluster`.") from None
    except (OSError, ValueError) as error:
        raise npuprof_nb.OptionError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` prints."
        ) from error


def _cluster(arguments: argparse.Namespace) -> None:
    if arguments.output:
        target_path(arguments.output, ".html", ".htm")
    elif arguments.redact:
        raise npuprof_nb.OptionError("--redact applies to the report. Add -o FILE.html.")
    with _scheduler(arguments.scheduler) as client:
        cluster = npuprof_nb.load_cluster(arguments.path, client, stages=arguments.stages)
    print(json.dumps(cluster.to_dict(), indent=2) if arguments.json else cluster)
    if arguments.output:
        file = cluster.report(arguments.output, arguments.redact)
        print(f"\nWrote {file}", file=sys.stderr if arguments.json else sys.stdout)


def _parse(arguments: argparse.Namespace) -> None:
    folders = [str(folder) for folder in npuprof_nb.parse(arguments.path)]
    if arguments.json:
        print(json.dumps({"parsed": folders}, indent=2))
    else:
        print("\n".join(f"Parsed {folder}" for folder in folders) or "Everything there is parsed already.")


def _run(arguments: argparse.Namespace) -> int:
    # With --json, stdout is kept for the JSON.
    outcome = run(Launch.from_flags(vars(arguments), arguments.command), sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        summary = outcome.profile and outcome.profile.to_dict()
        print(json.dumps({"status": outcome.status, "folder": str(outcome.folder), "summary": summary}, indent=2))
    elif outcome.profile:
        print(f"\n{outcome.profile}\n\nThe capture is in {outcome.folder}")
    if outcome.problem:
        print(f"npuprof: {outcome.problem}", file=sys.stderr)
    return outcome.status or int(outcome.profile is None)


def _doctor(arguments: argparse.Namespace) -> int:
    from npuprof_nb.capture.doctor import examine

    checkup = examine(arguments.device, arguments.dir)
    print(json.dumps(asdict(checkup) | {"ok": checkup.ok}, indent=2) if arguments.json else checkup)
    return int(not checkup.ok)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="npuprof", description="Capture and read profiles of PyTorch on Ascend NPUs and GPUs."
    )
    parser.add_argument("--version", action="version", version=f"npuprof {npuprof_nb.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = commands.add_parser("summary", help="say what bounds the step, and list the hotspots")
    summary.set_defaults(run=_summary)
    report = commands.add_parser("report", help="write a report, an analysis notebook, a saved profile or a trace")
    report.set_defaults(run=_report)
    for command in (summary, report):
        command.add_argument("path", metavar="PATH", help="a capture's folder, a folder above it, or one of its files")
        command.add_argument("--rank", type=int, help="the rank to open, where PATH holds several")
    endings = "its ending chooses: .html, .ipynb, .npuprof, or .json for Perfetto (default: npuprof_report.html)"
    report.add_argument("-o", "--output", metavar="FILE", default="npuprof_report.html", help=endings)
    report.add_argument("--redact", action="store_true", help="keep hosts, users, folders and addresses out of it")

    diff = commands.add_parser(
        "diff", help="compare a profile with a baseline, by module", usage="npuprof diff PROFILE BASELINE [flags]"
    )
    add_diff_flags(diff)
    diff.set_defaults(run=_diff)

    cluster = commands.add_parser("cluster", help="find the rank or link that holds a job up")
    cluster.add_argument("path", metavar="PATH", help="a folder above the ranks' captures, or an archive of it")
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see PATH")
    cluster.add_argument("--stages", type=int, metavar="N", help="the number of pipeline stages, if it is not recorded")
    cluster.add_argument("-o", "--output", metavar="FILE", help="also write the report to this HTML file")
    cluster.add_argument("--redact", action="store_true", help="keep hosts, users and addresses out of that file")
    cluster.set_defaults(run=_cluster)

    parse = commands.add_parser("parse", help="turn raw captures into tables; needs CANN and torch_npu")
    parse.add_argument("path", metavar="PATH", help="a capture's folder, or a folder above it")
    parse.set_defaults(run=_parse)

    launch = commands.add_parser(
        "run", help="profile an unmodified program", usage="npuprof run [flags] -- COMMAND...", allow_abbrev=False
    )
    add_run_flags(launch)
    launch.add_argument("command", nargs="*", metavar="COMMAND", help="the program and its arguments, after --")
    launch.set_defaults(run=_run)

    doctor = commands.add_parser("doctor", help="check that a capture would work here")
    add_doctor_flags(doctor)
    doctor.set_defaults(run=_doctor)

    for command in commands.choices.values():
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if words[:1] == ["run"] and "--" in words else len(words)
    arguments = _parser().parse_args(words[:cut])
    arguments.command = words[cut + 1 :] or getattr(arguments, "command", [])  # argparse would drop a further --.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the terminal's encoding lacks
    try:
        return arguments.run(arguments) or 0
    except npuprof_nb.NpuprofError as error:
        print(f"npuprof: {error}", file=sys.stderr)
        return 2 if isinstance(error, npuprof_nb.OptionError) else 1
    except KeyboardInterrupt:
        return 130
