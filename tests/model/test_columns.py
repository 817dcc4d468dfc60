"""The helpers that go round pandas for speed must give what pandas gives."""

import pandas as pd
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from npuprof_nb.model.columns import (
    INTEGER,
    REAL,
    TEXT,
    distinct_rows,
    factorized,
    listed,
    map_distinct,
    to_series,
    typed_frame,
    values_of,
)
from npuprof_nb.model.membership import among

TEXTS = st.lists(st.sampled_from(["a", "b", "", "é", None]), max_size=6)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(TEXTS, TEXTS)
def test_text_in_several_chunks_is_coded_as_by_hand(first, second):
    texts = first + second
    column = to_series(pa.chunked_array([first, second], pa.string()))
    known = list(dict.fromkeys(text for text in texts if text is not None))
    codes, distinct = factorized(column)
    assert (codes.tolist(), listed(distinct)) == ([-1 if text is None else known.index(text) for text in texts], known)
    assert among(column, ["a", ""]).tolist() == [text in ("a", "") for text in texts]
    assert listed(map_distinct(column, {"a": "A"}.get).array) == ["A" if text == "a" else None for text in texts]

    rows = [(text, position // 2) for position, text in enumerate(texts)]
    unlike = list(dict.fromkeys(rows))
    numbers, first_rows = distinct_rows([column, pd.Series([half for _, half in rows], dtype=INTEGER)])
    assert (numbers.tolist(), first_rows.tolist()) == ([*map(unlike.index, rows)], [*map(rows.index, unlike)])


def test_a_typed_frame_has_its_own_columns_first_and_unknown_where_absent():
    dtypes = {"name": TEXT, "step": INTEGER, "time_us": REAL, "count": INTEGER}
    frame = typed_frame({"other": pd.array([True]), "step": pd.Series([3.0])}, dtypes, 1)
    assert frame.dtypes.to_dict() == dtypes | {"other": pd.BooleanDtype()}
    assert frame.columns.tolist() == [*dtypes, "other"]
    assert frame.isna().iloc[0].tolist() == [True, False, True, True, False]


def test_a_typed_frame_can_be_written_to():
    frame = typed_frame({"time_us": values_of(pd.Series([1.0]))}, {"time_us": REAL}, 1)
    frame.loc[0, "time_us"] = 2
    assert frame["time_us"].tolist() == [2]
