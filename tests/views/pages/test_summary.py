import json
import re

import pytest

import npuprof_nb
from tests.builders import kernel_file, record_file
from tests.samples import shared_sample


def profile_of(tmp_path, kernels):
    return npuprof_nb.load(kernel_file(tmp_path / "kernel_details.csv", kernels))


@pytest.mark.parametrize(
    ("kernels", "sentence"),
    [
        (
            [(1, "Add1", 0, 80), (1, "Add1", 90, 10)],
            "Computing bounds the step: the device computes for 90% of its 100.0 us.",
        ),
        (
            [(1, "Add1", 0, 500), (1, "hcom_x", 0, 2000)],
            "Communication bounds the step: nothing but communication runs for 75% of its 2.00 ms.",
        ),
        (
            [(1, "Add1", 0, 1), (1, "Add1", 999, 1)],
            "An idle device bounds the step: no kernel runs for over 99% of its 1.00 ms.",
        ),
        ([("", "Add1", 0, 50)], "Computing bounds the capture: the device computes for 100% of its 50.0 us."),
    ],
)
def test_the_verdict_is_the_same_in_every_form(tmp_path, kernels, sentence):
    profile = profile_of(tmp_path, kernels)
    assert (
        repr(profile).splitlines()[0]
        == json.loads(json.dumps(profile.to_dict(), allow_nan=False))["verdict"]
        == sentence
    )
    assert sentence in profile._repr_html_()


def with_host_step(tmp_path, host_us, kernels):
    record_file(tmp_path, steps_us=host_us)
    kernel_file(tmp_path / "kernel_details.csv", kernels)
    return npuprof_nb.load(tmp_path)


def test_the_hosts_time_before_the_first_kernel_is_free_time(tmp_path):
    summary = with_host_step(tmp_path, 500_000.0, [(1, "Add1", 0, 10_000)]).to_dict()
    assert summary["verdict"] == "An idle device bounds the step: no kernel runs for 98% of its 500.0 ms."
    assert summary["host_step_us"] == 500_000


def test_time_that_kernels_of_other_steps_fill_is_not_called_idle(tmp_path):
    profile = with_host_step(tmp_path, 40_000.0, [("", "Add1", 0, 30_000), (1, "Add1", 30_000, 10_000)])
    assert profile.to_dict()["bound"] == "computing"


def test_steps_without_kernels_are_pointed_out(tmp_path):
    record_file(tmp_path, steps=3)
    kernel_file(tmp_path / "kernel_details.csv", [(2, "Add1", 0, 10), (3, "Add1", 20, 10)])
    assert any("1 of the 3 steps ran no kernel" in note for note in npuprof_nb.load(tmp_path).notes)


@pytest.mark.parametrize(("file", "lines"), [("kernel_details.csv", 300), ("step_trace_time.csv", 2)])
def test_files_that_disagree_are_pointed_out(sample_copy, file, lines):
    (sample_copy / "npuprof_record.json").unlink()
    path = sample_copy / "ASCEND_PROFILER_OUTPUT" / file
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))
    profile = npuprof_nb.load(sample_copy)
    assert any("may be cut off" in note for note in profile.notes)
    assert profile.to_dict()["hotspots"][0]["count"] <= 27


def test_fused_communication_is_pointed_out(tmp_path):
    profile = profile_of(tmp_path, [(1, "MatmulAllReduce", 0, 40)])
    assert any("40.0 us in all, also communicate" in note for note in profile.notes)


def test_names_stay_text(tmp_path):
    profile = profile_of(tmp_path, [(1, '"><img src=x>\x1b[2J', 0, 10)])
    assert "<img" not in profile._repr_html_()
    assert "&lt;img src=x&gt;" in profile._repr_html_()
    assert "\x1b" not in repr(profile)


def test_long_names_that_would_look_alike_are_told_apart(tmp_path):
    profile = profile_of(tmp_path, [(1, f"{'a' * 60}{middle}{'z' * 60}", 0, 10) for middle in "xy"])
    assert "zzz #2" in repr(profile)


def test_html_needs_nothing_that_an_untrusted_notebook_strips():
    html = shared_sample()._repr_html_()
    assert not re.search(r"<(style|script|svg|iframe|link)|var\(| id=|[\s\"]color:", html)


def test_what_a_level_could_not_record_is_listed():
    assert "host operators, shapes, step ids, core types, hardware counters" in " ".join(
        npuprof_nb.sample("transformer-l0").notes
    )
    assert not any("Not in this profile" in note for note in npuprof_nb.sample().notes)
