"""Every remedy can be followed by whoever has the profile: by its level, its profiler, and how it came to them."""

import json
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from npuprof_nb.model.tables import PUBLIC_TABLES
from tests.builders import kernel_file, kineto_file, launched, record_file, span
from tests.languages import english_in, text_of
from tests.readers.formats import test_msmonitor
from tests.snapshots import Allocator, write_snapshot

TESTS = Path(__file__).parents[1]
SAMPLES = TESTS.parent / "data_samples" / "profiles"
METHODS = [
    "modules",
    "gaps",
    "communication",
    "efficiency",
    "utilization",
    "ranges",
    "serving",
    "experts",
    "layers",
    "peak_memory",
    "memory_at",
    "leaks",
]

L0, L1, L2 = (rf"--level L{number}" for number in range(3))
# What only someone with the job or the capture's files can do
OF_THE_OWNER = (
    r"\b[Cc]apture (with|again|more|all|both)|Copy|copy it|[Ee]xport it|[Mm]ove it away|npuprof parse|Load the|"
    r"Record (more|three|for)|Run eagerly|[Cc]all prof\.step|[Pp]rofile (it|all)|Synchronise|Wrap the code"
    r"|请(用|复制|重新|采集|加载|调用|从|让)"
)
ASK = "Ask the sender of this file for "


def said_by(call):
    """The texts of a result, or that of its refusal."""
    try:
        result = call()
    except (MissingDataError, ReadError) as error:
        return [str(error)]
    return list(getattr(result, "attrs", {}).get("notes", []))


def messages_of(profile):
    texts = [*profile.notes, *profile.audit()["detail"], profile.to_markdown()]
    with suppress(MissingDataError):
        findings = profile.advise()
        texts += [*findings["finding"], *findings["action"], *findings.attrs["not_checked"].values()]
    calls = [
        *(lambda name=name: getattr(profile, name) for name in PUBLIC_TABLES),
        *(getattr(profile, name) for name in METHODS),
        *(lambda by=by: profile.hotspots(by) for by in ("shape", "core", "source", "module")),
        lambda: profile.peak_memory(by="source"),
    ]
    return texts + [text for call in calls for text in said_by(call)]


def messages_of_job(job):
    return [*job.notes, job.to_markdown(), *said_by(job.bandwidth)]


def level0(folder, *, config=None, **record):
    """An NPU capture of which there are only the kernels, with the kit's record or the vendor's configuration."""
    kernels = [(step, name, 1000 * step + at, 100) for step in (1, 2) for name, at in (("Add", 0), ("hcom_a", 500))]
    kernel_file(folder / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv", kernels)
    if record:
        record_file(folder, steps=2, **record)
    if config is not None:
        level, *turned_on = config.split()
        common = {name: name in turned_on for name in ("record_shapes", "with_stack", "profile_memory")}
        common["activities"] = ["ProfilerActivity.NPU", *(["ProfilerActivity.CPU"] if "CPU" in turned_on else [])]
        content = {"config": {"common_config": common, "experimental_config": {"_profiler_level": level}}}
        (folder / "profiler_info.json").write_text(json.dumps(content))
    return npuprof_nb.load(folder)


def kineto(folder, **record):
    events = [span("cpu_op", "aten::add", 0, 10), *launched("add", 2, 20, 50, correlation=1)]
    kineto_file(folder / "a.pt.trace.json", events)
    if record:
        record_file(folder, **record)
    return npuprof_nb.load(folder)


def sample_without(folder, *files):
    [capture] = (SAMPLES / "transformer").iterdir()
    return npuprof_nb.load(shutil.copytree(capture, folder / capture.name, ignore=shutil.ignore_patterns(*files)))


def damaged(folder):
    """A capture with a stored remedy, a file that is cut off, and one that cannot be read."""
    notes = {"notes": ["No step was marked. Call prof.step() after each."], "note_codes": ["no_step_marked"]}
    level0(folder, level="L0", **notes)
    output = folder / "ASCEND_PROFILER_OUTPUT"
    (output / "kernel_details.csv").write_text((output / "kernel_details.csv").read_text().rstrip())
    (output / "memory_record.csv").touch()
    (output / "communication_matrix.json").write_text("{")
    return npuprof_nb.load(folder)


def snapshot(folder):
    allocator = Allocator()
    allocator.reserve(2**21)
    return npuprof_nb.load(write_snapshot(folder / "a.pickle", allocator))


def reloaded(profile, folder, redact=False):
    return npuprof_nb.load(profile.save(folder / "a.npuprof", redact=redact))


def with_a_stored_reason(folder):
    """A file of the first release, in which a table was refused with a remedy."""
    with zipfile.ZipFile(TESTS / "release" / "version_1.npuprof") as old:
        members = {name: old.read(name) for name in ("kernels.parquet", "npuprof.json")}
    manifest = json.loads(members["npuprof.json"])
    manifest |= {"tables": ["kernels"], "unavailable": {"launches": "Load the original kernel_details.csv."}}
    manifest["notes"] = ["Host names, user names, folders, addresses and environment values were removed."]
    manifest["info"]["metadata"] = {}
    with zipfile.ZipFile(folder / "a.npuprof", "w") as new:
        new.writestr("npuprof.json", json.dumps(manifest))
        new.writestr("kernels.parquet", members["kernels.parquet"])
    return npuprof_nb.load(folder / "a.npuprof")


def job_with_a_damaged_rank(folder):
    for rank in range(3):
        level0(folder / f"rank{rank}_ascend_pt", level="L0", rank=rank)
    (folder / "rank2_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv").write_text("")
    return npuprof_nb.load_cluster(folder)


def both_ways(profile, folder):
    difference = npuprof_nb.diff(reloaded(profile, folder), npuprof_nb.load(folder / "a.npuprof"))
    return [*difference.notes, difference.to_markdown(), *said_by(lambda: difference.modules)]


class Case(NamedTuple):
    """`make` gives a profile or its messages, from a folder or, with `real`, from the folder of real profiles."""

    make: object
    never: str
    says: tuple
    real: bool = False


CASES = {
    "the kit at L0": Case(lambda at: level0(at, level="L0"), f"{L0}|sender", ("Capture with --level L1",)),
    "nothing known": Case(level0, f"{L0}|sender", ("Capture with --level L1", "Capture with --level L2")),
    "L2 with switches off": Case(
        lambda at: level0(at, level="L2", config="Level1"),
        "--level L",
        ("Capture with --host.", "Capture with --stack and --memory."),
    ),
    "L2 at Level0": Case(
        lambda at: level0(at, level="L2", config="Level0"), "--level L", ("Capture with --profiler-level Level1.",)
    ),
    "L2 without its trace": Case(
        lambda at: sample_without(at, "trace_view.json", "operator_*", "memory_record.csv"),
        "--level L|--host|--memory",
        ("The data is in trace_view.json, which was not copied", "The data is in memory_record.csv"),
    ),
    "L2 on a GPU": Case(
        lambda at: kineto(at, level="L2", backend="cuda"),
        "--level L",
        ("Capture with --shapes.", "Only a capture on an Ascend NPU records that."),
    ),
    "L2 on the CPU": Case(
        lambda at: kineto(at, level="L2", backend="cpu"), "--level L", ("Only a capture on an NPU or a GPU",)
    ),
    "the vendor's Level2": Case(
        lambda at: level0(at, config="Level2 profile_memory"),
        "--level L",
        ("ProfilerActivity.CPU (the kit's --host)", "with_stack=True (the kit's --stack)", "in memory_record.csv"),
    ),
    "the vendor's Level0": Case(
        lambda at: level0(at, config="Level0 CPU"), L2, ("profiler_level=Level1 (the kit's --level L1)",)
    ),
    "Kineto": Case(kineto, "--level L", ("record_shapes=True (the kit's --shapes)", "profile_memory=True")),
    "MindSpore on the CPU": Case(
        lambda _: npuprof_nb.load(TESTS / "readers" / "formats" / "mindspore_cpu" / "eager_ascend_ms"),
        "--level L|--modules",
        ("cannot record cores",),
    ),
    "a trace for Perfetto": Case(
        lambda at: npuprof_nb.load(kineto(at).to_perfetto(at / "b.json")),
        "--level L",
        ("That needs the profile that this trace was exported from.",),
    ),
    "msMonitor": Case(
        lambda at: npuprof_nb.load(test_msmonitor.write(at, test_msmonitor.run())[0]),
        "Capture with",
        ("This output of msMonitor lacks the data.",),
    ),
    "reloaded": Case(
        lambda at: reloaded(level0(at, level="L0"), at), OF_THE_OWNER, (f"{ASK}a profile recorded using --level L1.",)
    ),
    "a selection of a reloaded file": Case(
        lambda at: reloaded(damaged(at), at).select(steps=[1]),
        OF_THE_OWNER,
        (f"{ASK}a profile from whole, undamaged files.", f"{ASK}a profile in which prof.step() ends each step."),
    ),
    "redacted": Case(
        lambda at: reloaded(level0(at, config="Level1 CPU"), at, redact=True),
        f"{OF_THE_OWNER}|--level L|profiler_metadata",
        ("which redaction removes", f"{ASK}the capture's whole folder, with its trace_view.json."),
    ),
    "a redacted report": Case(
        lambda at: [text_of(damaged(at).report(at / "a.html", redact=True).read_text(encoding="utf-8"))],
        OF_THE_OWNER,
        ("which redaction removes", ASK),
    ),
    "a reloaded snapshot": Case(lambda at: reloaded(snapshot(at), at), OF_THE_OWNER, (f"{ASK}a profile of the run.",)),
    "the first release's file": Case(
        with_a_stored_reason, f"{OF_THE_OWNER}|--level L", ("which redaction removes", f"{ASK}the profiler's original")
    ),
    "a diff of reloaded files": Case(lambda at: both_ways(level0(at, level="L0"), at), OF_THE_OWNER, (ASK,)),
    "a job's redacted report": Case(
        lambda at: [job_with_a_damaged_rank(at).to_markdown(redact=True)], OF_THE_OWNER, ("Rank 2 is left out", ASK)
    ),
    "real Level2": Case(
        lambda real: npuprof_nb.load(real / "ascend" / "qwen3-pp2-dp2", 0),
        "--level L",
        ("in trace_view.json", "with_stack=True"),
        real=True,
    ),
    "real msprof": Case(
        lambda real: npuprof_nb.load(real / "ascend" / "msprof-matmul"), "--level L", ("output of msprof",), real=True
    ),
    "real Nsight": Case(
        lambda real: npuprof_nb.load(real / "nsys" / "cuda-graph.sqlite"), "--level L", ("emit_nvtx",), real=True
    ),
    "real cluster_analysis_output": Case(
        lambda real: (
            messages_of((job := npuprof_nb.load_cluster(real / "ascend" / "cluster-analysis-output"))[0])
            + messages_of_job(job)
        ),
        "--level L|Capture with",
        ("That needs the ranks' own profiles.",),
        real=True,
    ),
}


def gathered(case, folder):
    made = case.make(folder)
    return "\n".join(made if isinstance(made, list) else messages_of(made)).replace("\\", "")


def lines_with(pattern, text):
    return [line for line in text.splitlines() if re.search(pattern, line)]


@pytest.mark.parametrize("name", CASES)
def test_each_remedy_can_be_followed(name, tmp_path, request):
    case = CASES[name]
    text = gathered(case, request.getfixturevalue("real") if case.real else tmp_path)
    assert lines_with(case.never, text) == []
    assert [words for words in case.says if words not in text] == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("L2 with switches off", "请用 --host 采集。"),
        ("the vendor's Level2", "with_stack=True（对应本工具的 --stack）"),
        ("redacted", "已被脱敏移除"),
        ("a selection of a reloaded file", "请向此文件的发送者索取"),
    ],
)
def test_and_in_chinese(name, words, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    text = gathered(CASES[name], tmp_path)
    assert lines_with(CASES[name].never, text) == []
    assert words in text
    assert english_in(text) == []


def test_a_side_is_named_in_chinese_without_cutting_into_the_sentence(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    profile = level0(tmp_path, level="L0")
    with pytest.raises(MissingDataError, match=f"：{re.escape(str(tmp_path))} 中没有这项数据"):
        npuprof_nb.diff(profile, profile).memory  # noqa: B018
