"""What is derived from a large database is cached, and is the same from there."""

import pickle
import sqlite3
from contextlib import closing

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.readers import database_cache
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.formats.nsight import host
from tests.analysis.diff.models import M, nsight
from tests.builders import cells, database, strings

T = 1736410576000000001


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(database_cache, "LARGE_DATABASE_BYTES", 0)


@pytest.fixture
def ascend(tmp_path):
    """One kernel of 1.5 us with its operator, and one without an end."""
    return database(
        tmp_path / "ascend_pytorch_profiler.db",
        STRING_IDS=strings("MatMul_1", "aten::mm", "nn.Module: Linear_0"),
        TASK=[
            {"startNs": T + 900, "endNs": T + 2400, "connectionId": 50, "globalTaskId": 7},
            {"startNs": T + 3000, "globalTaskId": 7},
        ],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 7}],
        PYTORCH_API=[
            {"startNs": T, "endNs": T + 30, "connectionId": 0, "name": 1},
            {"startNs": T - 9, "endNs": T + 40, "name": 2},
        ],
        CONNECTION_IDS=[{"id": 0, "connectionId": 50}],
    )


@pytest.fixture
def two_processes(tmp_path):
    return nsight(tmp_path / "two.sqlite", [M("Net", 10)], [M("Net", 30)])


def test_a_small_database_is_not_cached(ascend, cache):
    assert len(npuprof_nb.load(ascend).launches) == 1
    assert not cache.exists()


def test_tables_come_from_the_cache_with_the_notes_of_what_they_need(ascend, all_are_large, monkeypatch):
    cold = npuprof_nb.load(ascend)
    tables = {name: getattr(cold, name) for name in ("kernels", "events", "launches")}
    read = Database.read

    def read_no_rows_of_the_capture(self, table, *arguments, **options):
        assert table not in ("TASK", "PYTORCH_API", "STRING_IDS")
        return read(self, table, *arguments, **options)

    monkeypatch.setattr(Database, "read", read_no_rows_of_the_capture)
    warm = npuprof_nb.load(ascend)
    assert cells(warm.launches, "kernel", "event") == [[0, 1]]
    assert "kernels_left_out" in [note.code for note in warm._results.source.notes()]
    for name, table in tables.items():
        assert_frame_equal(getattr(pickle.loads(pickle.dumps(warm)), name), table)


def test_modules_are_read_side_by_side_and_then_kept(ascend, all_are_large, monkeypatch):
    for _ in ("cold", "warm"):
        profile = npuprof_nb.load(ascend)
        assert cells(profile.modules(), "path", "self_us") == [["Linear", 1.5], ["(outside modules)", 0]]
        assert "kernels_left_out" in [note.code for note in profile._results.source.notes()]
        monkeypatch.setattr(database_cache.CachedTables, "_look_up", None)


def test_a_pending_log_is_part_of_the_key(ascend, all_are_large):
    with closing(sqlite3.connect(ascend)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        for duration_us in (2.5, 3.5):
            writer.executescript("UPDATE TASK SET endNs = endNs + 1000")
            assert npuprof_nb.load(ascend).kernels["duration_us"].tolist() == [duration_us]


def test_a_changed_file_gives_only_what_was_read_before(ascend, all_are_large):
    early, unread = npuprof_nb.load(ascend), npuprof_nb.load(ascend)
    assert (len(early.kernels), len(early.events)) == (1, 2)
    with closing(sqlite3.connect(ascend)) as writer:
        writer.executescript("UPDATE TASK SET endNs = endNs + 1000")
    assert npuprof_nb.load(ascend).kernels["duration_us"].tolist() == [2.5]
    assert len(early.launches) == 1
    with pytest.raises(ReadError, match="has changed since"):
        unread.hotspots()


def test_each_process_has_its_own_hotspots_which_need_no_host(two_processes, monkeypatch):
    from_all_columns = npuprof_nb.load(two_processes, 0).hotspots("name")
    monkeypatch.setattr(database_cache, "LARGE_DATABASE_BYTES", 0)
    monkeypatch.delattr(host, "_ranges")
    assert_frame_equal(npuprof_nb.load(two_processes, 0).hotspots("name"), from_all_columns)
    for rank, total_us in ((0, 10), (1, 30)):
        assert npuprof_nb.load(two_processes, rank).hotspots()["total_us"].tolist() == [total_us]
