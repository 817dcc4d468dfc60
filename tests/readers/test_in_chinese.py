import json
import os
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb.capture.doctor import examine
from npuprof_nb.model.info import Info
from npuprof_nb.readers import cache
from npuprof_nb.readers.redaction import Redactor
from tests.builders import kineto_file, span
from tests.languages import english_in


@pytest.fixture(autouse=True)
def chinese(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").glob("trace-*"))


@pytest.fixture
def cut_trace(tmp_path):
    path = kineto_file(tmp_path / "t.json", [span("kernel", "k", 0, 5), span("kernel", "k", 9, 5)])
    path.write_bytes(path.read_bytes()[:-2])
    return path


def cut_note(profile):
    return next(note for note in profile.notes if "t.json" in note)


def test_each_language_has_its_own_entry_in_the_cache(entries, cut_trace, monkeypatch):
    counts = []
    for language, words in [("zh", "字节处被截断"), ("en", "is cut off at byte")] * 2:
        monkeypatch.setenv("NPUPROF_LANG", language)
        assert words in cut_note(npuprof_nb.load(cut_trace))
        counts.append(len(entries()))
    assert counts == [1, 2, 2, 2]


@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_change_of_language_leaves_no_wrong_words_in_the_cache(entries, cut_trace, monkeypatch, is_read_first):
    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    monkeypatch.setenv("NPUPROF_LANG", "en")
    profile = npuprof_nb.load(cut_trace)
    if is_read_first:
        assert len(profile.kernels) == 2
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    assert profile.select(end_us=6).notes
    for language, wrong_words in [("zh", "is cut off"), ("en", "截断")]:
        monkeypatch.setenv("NPUPROF_LANG", language)
        assert wrong_words not in str(npuprof_nb.load(cut_trace).select(end_us=6).notes)


def test_a_saved_file_keeps_a_note_as_written_and_shows_it_without_its_remedy(cut_trace, tmp_path, monkeypatch):
    saved = npuprof_nb.load(cut_trace).save(tmp_path / "s.npuprof")
    monkeypatch.setenv("NPUPROF_LANG", "en")
    profile = npuprof_nb.load(saved)
    stored = json.loads(zipfile.ZipFile(saved).read("npuprof.json"))
    assert "字节处被截断" in stored["notes"][stored["note_codes"].index("trace_cut_off")]
    assert any(note.startswith("The trace is cut off") for note in profile.notes if note.code == "trace_cut_off")


def test_rows_that_are_set_aside_give_chinese_notes_and_the_same_table(sample_copy, monkeypatch):
    file = next(sample_copy.rglob("kernel_details.csv"))
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join([*lines[:4], lines[3], *lines[4:]]))
    with pytest.warns(UserWarning, match="略去了 1 个重复行，第一处在第 4 个数据行。重复的行只计一次。"):
        chinese = npuprof_nb.read_kernel_details(file)
    monkeypatch.setenv("NPUPROF_LANG", "en")
    with pytest.warns(UserWarning, match="set aside 1 repeated row, the first at data row 4. Each is counted once."):
        pd.testing.assert_frame_equal(npuprof_nb.read_kernel_details(file), chinese)


def test_missing_data_is_told_in_chinese(cut_trace):
    profile = npuprof_nb.load(cut_trace)
    with pytest.raises(npuprof_nb.MissingDataError, match="无法判断此 profile 中各 step 的阶段"):
        profile.select(phase="decode")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("略去了 /data/ann/run，它没有注明 rank。", "略去了 ...，它没有注明 rank。"),
        ("另一份：/data/ann/k.csv。请重试", "另一份：.../k.csv。请重试"),
        ("/data/secret，见k.csv", "...，见k.csv"),
        ("（/data/实验（一），二/k.csv）", "（.../k.csv）"),
        *((f"在{path}，", "在...，") for path in ("/Users/ann/x", "~ann/x", r"D:\ann", r"\\nas\ann", "../ann/x")),
        ("来自/capture_root/run的数据", "来自..."),
        ("用户zorbak在主机quux-07上，ZORBAK。", "用户redacted在主机redacted上，redacted。"),
        ("地址10.0.0.1和fe80::1和02:42:ac:11:00:02不通", "地址address1和address2和address3不通"),
        ("连接gpu7.corp.com:29500失败，联系：li@corp.example即可", "连接address1失败，联系：address2即可"),
        ("见s3://bucket/实验，二/Ann", "见s3://address1"),
        ("见http://master.corp/x，再试", "见http://address1，再试"),
    ],
)
@pytest.mark.parametrize(
    "source",
    [
        "见/home/zorbak，文件：quux-07_42_20260115093000123_ascend_pt",
        "见/home/zorbak的目录 文件quux-07_42_20260115093000123_ascend_pt",
        "见~zorbak/x （quux-07_42_20260115093000123_ascend_pt）",
    ],
)
def test_what_is_private_goes_although_chinese_stands_right_beside_it(source, text, expected):
    info = Info(path=Path("/capture_root/run"), format="", backend="npu")
    assert Redactor([info], [source])(text) == expected


def test_the_doctor_speaks_chinese_but_keeps_its_names_and_statuses(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": "", "NPUPROF_LANG": "zh", "ASCEND_LAUNCH_BLOCKING": "1"})
    checkup = examine("npu:0", tmp_path)
    text = repr(checkup)
    assert text.startswith("还不能在 npu:0 上采集。如果没有 NPU")
    assert "warning  variables      ASCEND_LAUNCH_BLOCKING=1 使 Host 等待每个 kernel 执行完毕\n" in text
    assert english_in(" ".join(check.found + check.remedy for check in checkup.checks)) == []
    assert max(len(line.encode("gbk")) for line in text.splitlines() if line.startswith(" ")) <= 100
