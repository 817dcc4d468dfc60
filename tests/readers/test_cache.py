import errno
import os
import subprocess
import sys

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb.readers import cached_table
from npuprof_nb.readers.decode import trace_table
from npuprof_nb.readers.formats.ascend import text_export
from tests.builders import kineto_file, span


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """The traces that have been streamed."""
    paths, stream = [], trace_table.TraceStream
    monkeypatch.setattr(
        trace_table, "TraceStream", lambda path, *more: (paths.append(path.name), stream(path, *more))[1]
    )
    return paths


def trace(tmp_path, name="t.json", duration=5):
    return kineto_file(tmp_path / name, [span("kernel", "k", 0, duration)])


def total(path):
    return npuprof_nb.load(path).hotspots()["total_us"].item()


def test_a_second_load_gives_equal_tables_without_the_trace(folder, reads, sample_copy):
    cold, warm = npuprof_nb.load(sample_copy), npuprof_nb.load(sample_copy)
    for name in ("events", "launches"):
        pd.testing.assert_frame_equal(getattr(cold, name), getattr(warm, name), check_categorical=False)
    assert reads == ["trace_view.json"]


def test_notes_come_back_from_the_cache(folder, reads, tmp_path):
    path = trace(tmp_path)
    path.write_bytes(path.read_bytes()[:-2])
    assert ["cut off" in npuprof_nb.load(path).notes[0] for _ in range(2)] == [True, True]
    assert len(reads) == 1


def test_a_changed_trace_replaces_its_entry_even_with_the_same_size_and_time(folder, tmp_path):
    path = trace(tmp_path)
    before = path.stat()
    assert total(path) == 5
    os.utime(trace(tmp_path, duration=7), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert total(path) == 7
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("file", ["kernels.parquet", "index.json"])
def test_a_damaged_entry_is_rebuilt(folder, reads, tmp_path, file):
    path = trace(tmp_path)
    total(path)
    next(folder.glob(f"*/{file}")).write_text("{")
    assert [total(path), total(path)] == [5, 5]
    assert len(reads) == 2


def test_a_full_disk_costs_only_a_note(folder, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cached_table.parquet, "write_table", full)
    profile = npuprof_nb.load(trace(tmp_path))
    assert len(profile.kernels) == 1
    assert "No space left" in profile.notes[0]
    assert "cache" in profile.notes[0]
    assert list(folder.iterdir()) == []


def test_a_kill_while_writing_leaves_only_a_draft_that_is_tidied_later(folder, tmp_path):
    path = trace(tmp_path)
    code = "import os, sys, pathlib, npuprof_nb; pathlib.Path.write_text = lambda *_: os._exit(9); "
    code += "npuprof_nb.load(sys.argv[1]).kernels"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    (draft,) = folder.iterdir()
    os.utime(draft, (0, 0))
    assert total(path) == 5
    assert not draft.exists()


def test_two_writers_of_one_entry(folder, tmp_path, monkeypatch):
    path, write = trace(tmp_path), cached_table.parquet.write_table

    def overtaken(*arguments, **options):
        monkeypatch.setattr(cached_table.parquet, "write_table", write)
        assert total(path) == 5
        write(*arguments, **options)

    monkeypatch.setattr(cached_table.parquet, "write_table", overtaken)
    assert not any("cache" in note for note in npuprof_nb.load(path).notes)
    assert cached_table.parquet.write_table is write, "the second writer never ran"
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_goes_first_and_other_files_stay(folder, reads, tmp_path, monkeypatch):
    a, b, c = (trace(tmp_path, f"{name}.json") for name in "abc")
    total(a)
    size = sum(file.stat().st_size for file in folder.glob("*/*"))
    monkeypatch.setenv("NPUPROF_CACHE_MB", str(2.5 * size / 1e6))
    (folder / "mine").mkdir()
    total(b)
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    for path in (a, c, a, b):
        total(path)
    assert reads == ["a.json", "b.json", "c.json", "b.json"]
    assert (folder / "mine").exists()


def test_a_limit_that_is_no_number_is_named(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_CACHE_MB", "lots")
    profile = npuprof_nb.load(trace(tmp_path, "a.json"))
    assert len(profile.kernels)
    assert any("NPUPROF_CACHE_MB must be a number of megabytes, not 'lots'" in note for note in profile.notes)


def test_a_large_trace_is_skipped_until_it_is_asked_for(folder, reads, sample_copy, monkeypatch):
    monkeypatch.setattr(text_export, "QUICK_TRACE_BYTES", 1000)
    (sample_copy / "npuprof_record.json").unlink()
    profile = npuprof_nb.load(sample_copy)
    assert "skips trace_view.json" in repr(profile)
    for name in ("kernels", "op_statistic", "operators", "memory", "collectives"):
        assert len(getattr(profile, name))
    assert len(profile.select(steps=7).hotspots(by="shape"))
    assert reads == []
    assert len(profile.events)
    assert "skips" not in repr(profile)
    assert set(npuprof_nb.load(sample_copy).steps["source"]) == {"marks"}
