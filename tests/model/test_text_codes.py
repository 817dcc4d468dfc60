import numpy as np
import pandas as pd
import pytest

from npuprof_nb.model import text_codes as module
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.membership import among
from npuprof_nb.model.text_codes import satisfies, text_codes


def some_texts(rows):
    return np.random.default_rng(rows).choice(np.array(["add", "mul", "", "matmul", None]), rows).tolist()


@pytest.mark.parametrize("dtype", [TEXT, "category"])
@pytest.mark.parametrize("rows", [0, 30, 12_000])
def test_rows_are_found_as_by_looking_at_each(rows, dtype):
    texts = some_texts(rows)
    column = pd.Series(texts, dtype=dtype)
    assert among(column, ["add", "", "div"]).tolist() == [text in ("add", "") for text in texts]
    assert satisfies(column, lambda text: "mul" in text).tolist() == [text in ("mul", "matmul") for text in texts]


def test_a_column_that_is_changed_is_looked_at_again():
    column = pd.Series(["add"] * 12_000, dtype=TEXT)
    assert not among(column, ["mul"]).any()
    column.iloc[7] = "mul"
    assert np.flatnonzero(among(column, ["mul"])).tolist() == [7]


def test_the_codes_are_made_once_and_go_with_their_column():
    table = pd.DataFrame({"name": pd.array(some_texts(12_000), TEXT)})
    before = set(module._KNOWN)
    assert text_codes(table["name"])[0] is text_codes(table["name"])[0]
    [key] = set(module._KNOWN) - before
    del table
    assert key not in module._KNOWN
