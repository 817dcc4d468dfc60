"""A table that is taken from a database's pages must be what SQLite itself gives, or be left to SQLite."""

import random
import sqlite3
from contextlib import closing, suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from npuprof_nb import ReadError
from npuprof_nb.readers.decode import database as decoder
from npuprof_nb.readers.decode.database import Database
from npuprof_nb.readers.decode.sqlite import table
from npuprof_nb.readers.decode.sqlite.conditions import among, between, not_null, sql_of
from tests.builders import cells

PAGE_BYTES = 512
DAMAGE_SEEDS = 60
# Both ends of each width in which SQLite stores an integer
INTEGERS = [0, 1, None, *(edge for bits in (7, 15, 23, 31, 47, 63) for edge in (2**bits - 1, -(2**bits)))]


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoder, "SMALLEST_FOR_PAGES", 0)
        patch.setattr(table, "_PIECE_BYTES", 40 * PAGE_BYTES)
        yield


@pytest.fixture
def only_pages(monkeypatch):
    monkeypatch.delattr(decoder, "_as_frame")


def written(path, columns, rows, *, before="", after=""):
    """Write the table t, with small pages, and with SQL statements before and after."""
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        settings = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA synchronous = OFF"
        connection.executescript(f"{settings}; {before}; CREATE TABLE t {columns}")
        connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(rows[0]))})", rows)
        connection.executescript(after)
        connection.commit()
    return path


def assert_same_both_ways(path, *integers, where=(), **others):
    outcomes = []
    for condition in (where, sql_of(where)):
        try:
            outcomes.append(Database(path).read("t", *integers, where=condition, **others))
        except ReadError as error:
            outcomes.append(pd.DataFrame({"error": [str(error)]}))
    assert_frame_equal(*outcomes, check_exact=True)
    return outcomes[0]


def test_values_of_every_width_in_a_tree_of_three_levels(tmp_path, only_pages):
    rows = [[n * 1000, INTEGERS[n % 15], f"{10**18 + n}", n / 4, f"é{n}"] for n in range(1500)]
    path = written(tmp_path / "odd #?% é.db", "(id INTEGER PRIMARY KEY, a INTEGER, b TEXT, c NUMERIC, d TEXT)", rows)
    found = Database(path).read("t", "id a b rowid absent", reals="c", texts="d")
    expected = [[key, a, int(b), c, d, key, None] for key, a, b, c, d in rows]
    assert cells(found, "id", "a", "b", "c", "d", "rowid", "absent") == expected


def test_texts_that_overflow_their_pages(tmp_path, only_pages):
    rows = [["ab€"[n % 3] * n, n] for n in range(440, 1600, 3)] + [["x" * n, n] for n in range(460, 490)]
    found = Database(written(tmp_path / "a.db", "(a, b)", rows)).read("t", "b", texts="a")
    assert cells(found, "a", "b") == rows


def test_missing_values_and_a_column_that_was_added_later(tmp_path, only_pages):
    rows = [[None, ""]] * 3000 + [["N/A", "N/A"], ["", "N/B"], ["007", None], [5, "x"]]
    after = "ALTER TABLE t ADD c; INSERT INTO t VALUES (1, 'y', 2)"
    found = Database(written(tmp_path / "a.db", "(a, b)", rows, after=after)).read("t", "a c", texts="b")
    last_rows = [[None, "N/B", None], [7, None, None], [5, "x", None], [1, "y", 2]]
    assert cells(found, "a", "b", "c") == [[None] * 3] * 3001 + last_rows


def test_conditions(tmp_path, only_pages):
    rows = [[n, n % 3, None if n % 2 else 0] for n in range(3000)]
    database = Database(written(tmp_path / "a.db", "(a, b, c)", rows))
    wanted = [between("a", 6, 14), among("b", [0, 2]), not_null("c")]
    assert database.read("t", "a", where=wanted)["a"].tolist() == [6, 8, 12, 14]
    assert database.read("t", "rowid a", reals="b", texts="d", where=[among("c", [])]).empty


def test_the_rows_of_a_pending_log(tmp_path, only_pages):
    path = written(tmp_path / "a.db", "(a)", [[1]], before="PRAGMA journal_mode = WAL")
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("INSERT INTO t VALUES (2)")
        assert Database(path).read("t", "a")["a"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("columns", "before", "after", "expected"),
    [
        ("(a PRIMARY KEY, b) WITHOUT ROWID", "", "", [[1, "n/a"], [2, "x"]]),
        ("(a INTEGER PRIMARY KEY DESC, b)", "", "", [[2, "x"], [1, "n/a"]]),
        ("(a INTEGER PRIMARY KEY, b)", "", "UPDATE t SET a = -a", [[-2, "x"], [-1, "n/a"]]),
        ("(a, b, c AS (a + 1))", "", "CREATE INDEX i ON t (a, b)", [[1, "n/a"], [2, "x"]]),
        ("(c AS (7), a, b)", "", "", [[2, "x"], [1, "n/a"]]),
        ("(a, c)", "", "ALTER TABLE t ADD b DEFAULT 'y'", [[2, "y"], [1, "y"]]),
        ("(a, b COLLATE RTRIM)", "", "UPDATE t SET b = ' '", [[2, None], [1, None]]),
        ("(a, b)", "PRAGMA encoding = 'UTF-16le'", "", [[2, "x"], [1, "n/a"]]),
        ("(a, b)", "", "UPDATE t SET b = CAST(x'41ff' AS TEXT)", [[2, "A\ufffd"], [1, "A\ufffd"]]),
        ("(a, b)", "", "UPDATE t SET a = '0x1' || a", [[0, "x"], [0, "n/a"]]),
    ],
)
def test_unusual_tables(tmp_path, columns, before, after, expected):
    path = written(tmp_path / "a.db", columns, [[2, "x"], [1, "n/a"]], before=before, after=after)
    assert cells(assert_same_both_ways(path, "a", texts="b"), "a", "b") == expected


INTEGER = st.integers(-(2**63), 2**63 - 1) | st.integers(-1, 3) | st.none()
DIGITS = st.integers(0, 2**63 + 1).map(str) | st.sampled_from(["", "N/A"])
ANYTHING = INTEGER | DIGITS | st.floats() | st.text() | st.binary()
AFFINITY = st.sampled_from(["", "INTEGER", "REAL", "NUMERIC", "TEXT"])
ROWS = st.lists(st.tuples(INTEGER | DIGITS, INTEGER | st.floats(), st.text() | st.none(), ANYTHING), min_size=1)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(rows=ROWS, affinities=st.tuples(*[AFFINITY] * 4), where=st.sampled_from([(), [between("a", 0, 2**40)]]))
def test_loosely_typed_columns(tmp_path_factory, rows, affinities, where):
    path = written(tmp_path_factory.getbasetemp() / "loose.db", "(a {}, b {}, c {}, d {})".format(*affinities), rows)
    for wanted in ({"integers": "a rowid"}, {"reals": "b"}, {"texts": "c"}, {"integers": "d"}):
        assert_same_both_ways(path, where=where, **wanted)


def test_random_damage_is_left_to_sqlite_unless_that_gives_the_same_rows(tmp_path, monkeypatch):
    rows = [[n * 999, f"{n}", n / 2, "x" * (n % 7) ** 4] for n in range(40)]
    sound = written(tmp_path / "a.db", "(a, b, c, d)", rows).read_bytes()
    columns = {"integers": "rowid a b", "reals": "c", "texts": "d"}
    accepted = 0
    for seed in range(DAMAGE_SEEDS):
        chance = random.Random(seed)
        damaged = bytearray(sound)
        for _ in range(3):
            page = chance.randrange(1, len(sound) // PAGE_BYTES)
            offset = chance.randrange(chance.choice([16, PAGE_BYTES]))  # Often in the page's header
            damaged[page * PAGE_BYTES + offset] ^= 1 << chance.randrange(8)
        (tmp_path / "a.db").write_bytes(damaged)
        database = Database(tmp_path / "a.db")
        from_pages = None
        with monkeypatch.context() as patch, suppress(ReadError):
            patch.setattr(decoder, "_as_frame", lambda *arguments: None)
            from_pages = database.read("t", **columns)
        if from_pages is not None:
            accepted += 1
            assert_frame_equal(from_pages, database.read("t", **columns, where="1"), check_exact=True)
    assert 0 < accepted < DAMAGE_SEEDS
