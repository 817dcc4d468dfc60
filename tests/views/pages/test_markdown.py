import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import npuprof_nb
from npuprof_nb.cli import main
from npuprof_nb.views.pages.markdown import as_markdown
from npuprof_nb.views.pages.page import Findings, Grid, Lines, Listing, Page, Row
from tests.builders import kernel_file
from tests.samples import shared_cluster, shared_sample

rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
PIECES = [*"\\`*_[]()<>|~$@&#!-+=. a1中", "```", "<b>", "&lt;", "1. ", "http://", "__x__", "![a](b)"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).map(str.strip).filter(bool)


def page_of(text):
    finding = {"rule": "rule", "stake": "", "finding": text, "action": text, "where": text}
    parts = [Grid("a", ["b"], [Row(text, [text])]), Lines([text]), Lines([text], bullets=True), Findings([finding])]
    return rendered(as_markdown(Page("Verdict.", [text], [*parts, Listing(text)], [text])))


@given(TEXTS)
def test_users_text_stays_text_wherever_it_stands(text):
    tags = r"<[^>]*>"
    assert re.findall(tags, page_of(text)) == re.findall(tags, page_of("X"))
    assert html.unescape(re.sub(tags, "", page_of(text))) == re.sub(tags, "", page_of("X")).replace("X", text)


def test_a_profile_has_its_verdict_and_the_evidence(tmp_path):
    profile = npuprof_nb.load(kernel_file(tmp_path / "k.csv", [(1, "MatMul", 0, 500), (1, "my_sort", 900, 100)]))
    text = profile.to_markdown()
    assert text.startswith("**Computing bounds the step: the device computes for 60% of its 1.00 ms.**\n")
    for line in ("| Free (device idle) | 400.0 | 40.0% |", "1. `idle_device`: ", "| my_sort | 1 | 100.0 | 16.7% |"):
        assert line in text
    assert main(["report", str(tmp_path / "k.csv"), "-o", str(tmp_path / "r.MD")]) == 0
    assert (tmp_path / "r.MD").read_text() == text


@pytest.mark.parametrize(
    "make",
    [
        shared_sample,
        shared_cluster,
        lambda: npuprof_nb.diff(shared_sample(), shared_sample("transformer-gpu")),
        lambda: npuprof_nb.compare({"a": shared_sample("transformer-l0")}),
        lambda: npuprof_nb.experiment({"a": lambda: 1, "b": lambda: 1}, seconds=0.05),
    ],
)
def test_each_result_writes_short_markdown(make, tmp_path):
    result = make()
    text = result.report(tmp_path / "r.md").read_text(encoding="utf-8")
    assert text == result.to_markdown()
    assert html.unescape(rendered(text)).startswith(f"<p><strong>{result.to_dict()['verdict']}</strong>")
    assert "<table>" in rendered(text)
    assert len(text) < 8000


def test_redaction_applies(sample_copy):
    trace = sample_copy / "ASCEND_PROFILER_OUTPUT/trace_view.json"
    trace.write_text(trace.read_text().replace('"train.py(', '"/home/secret/train.py('))
    profile = npuprof_nb.load(sample_copy)
    assert "/home/secret" in profile.to_markdown()
    assert "secret" not in profile.report(sample_copy / "r.md", redact=True).read_text()


def test_a_redacted_comparison_drops_names_that_are_paths_or_addresses():
    profiles = dict.fromkeys(["/home/alice/run", "10.1.2.3", "fused"], shared_sample("transformer-l0"))
    text = npuprof_nb.compare(profiles).to_markdown(redact=True)
    assert ("alice" in text, "10.1.2.3" in text, "| fused |" in text, "| profile 2 |" in text) == (
        False,
        False,
        True,
        True,
    )
