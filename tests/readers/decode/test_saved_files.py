"""The three main tables as people save them again."""

import csv
import io
import re
from decimal import Decimal

import pandas as pd
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb import MissingDataError, NpuprofError, ReadError
from tests.builders import write_csv
from tests.conftest import SAMPLE_OUTPUT

FILES = {"kernels": "kernel_details.csv", "op_statistic": "op_statistic.csv", "step_trace": "step_trace_time.csv"}
NUMBER = re.compile(r"\d+\.\d+")
START = 9


def rows_of(table):
    with (SAMPLE_OUTPUT / FILES[table]).open(newline="") as stream:
        rows = list(csv.reader(stream))
    if table == "kernels":
        rows[-1][5] = "自定义算子"
    return rows


def text(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def numbers(rows, spell):
    return [[spell(cell) if NUMBER.fullmatch(cell) else cell for cell in row] for row in rows]


def german(cell):
    return f"{Decimal(cell):,}".translate(str.maketrans(",.", ".,"))


def workbook(rows):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        book.add_worksheet().write(0, 0, "notes")
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number + 2, 1, [float(cell) if re.fullmatch(r"[\d.]+", cell) else cell for cell in row])
    return stream.getvalue()


SAVED = {
    "bom": lambda rows: text(rows).encode("utf-8-sig"),
    "gbk": lambda rows: text(rows).encode("gbk"),
    "utf-16 with tabs": lambda rows: text(rows, delimiter="\t").encode("utf-16"),
    "utf-16-be": lambda rows: text(rows).encode("utf-16-be"),
    "decimal commas": lambda rows: text(numbers(rows, lambda cell: cell.replace(".", ",")), delimiter=";").encode(),
    "thousands": lambda rows: text(numbers(rows, lambda cell: f"{Decimal(cell):,}")).encode(),
    "german thousands": lambda rows: text(numbers(rows, german), delimiter=";").encode(),
    "title": lambda rows: text([["性能数据, run 3"], [], *rows]).encode("gbk"),
    "empty rows": lambda rows: text([rows[0], [""] * len(rows[0]), *rows[1:], [], ["", ""]]).encode(),
    "header spelling": lambda rows: text(
        [[f" {cell.upper().replace('(', ' (')} " for cell in rows[0]], *rows[1:]]
    ).encode(),
    "reordered": lambda rows: text([row[::-1] for row in rows]).encode(),
    "all quoted, old mac": lambda rows: text(rows, quoting=csv.QUOTE_ALL, lineterminator="\r").encode(),
    "xlsx": workbook,
}


ENCODINGS = {"gbk": "gb18030", "title": "gb18030", "utf-16 with tabs": "utf-16", "utf-16-be": "utf-16-be"}


def load(tmp_path, data, name="saved"):
    (tmp_path / name).write_bytes(data)
    return npuprof_nb.load(tmp_path / name)


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("table", FILES)
def test_the_same_table_however_it_was_saved(tmp_path, table, way):
    rows = rows_of(table)
    clean, saved = load(tmp_path, text(rows).encode(), "clean"), load(tmp_path, SAVED[way](rows))
    pd.testing.assert_frame_equal(getattr(saved, table), getattr(clean, table), check_like=True, check_exact=True)
    assert len(getattr(saved, table)) == len(rows) - 1
    assert [note for note in saved.notes if note.code != "encoding_guessed"] == clean.notes
    expected = ENCODINGS.get(way) if table == "kernels" or way != "gbk" else None  # Only the kernels hold Chinese.
    named = [re.search(r"read as ([\w-]+)", note)[1] for note in saved.notes if note.code == "encoding_guessed"]
    assert named == ([expected] if expected else [])


@pytest.mark.parametrize("save", [lambda rows: text(rows).encode(), workbook], ids=["csv", "xlsx"])
@pytest.mark.parametrize(
    "destroy",
    [lambda us: f"{us:.5E}", lambda us: f"{us // 10 * 10:.0f}", lambda us: f"{us // 10 * 10:.3f}"],
    ids=["1.76723E+15", "15 digits", "15 digits and zeros"],
)
def test_destroyed_times_leave_hotspots_and_refuse_the_timeline(tmp_path, destroy, save):
    header, *rows = rows_of("kernels")
    clean = load(tmp_path, text([header, *rows]).encode(), "clean")
    for row in rows:
        row[START] = destroy(float(row[START]))
    profile = load(tmp_path, save([header, *rows]))
    pd.testing.assert_frame_equal(profile.hotspots(), clean.hotspots())
    assert profile.kernels["start_ns"].isna().all()
    assert "What bounds the step is unknown" in repr(profile)
    with pytest.raises(MissingDataError, match="rounded by a spreadsheet"):
        _ = profile.step_trace
    with pytest.warns(UserWarning, match="rounded by a spreadsheet"):
        npuprof_nb.read_kernel_details(tmp_path / "saved")


def test_times_that_went_through_a_float_get_a_note(tmp_path):
    header, *rows = rows_of("kernels")
    for row in rows:
        row[START] = repr(float(row[START]))
    assert any("lost their last digits" in note for note in load(tmp_path, text([header, *rows]).encode()).notes)


@pytest.mark.parametrize(("table", "column"), [("kernels", 10), ("op_statistic", 4), ("step_trace", slice(2, 7))])
def test_a_totals_row_is_set_aside(tmp_path, table, column):
    rows = rows_of(table)
    total = [""] * len(rows[0])
    total[column] = rows[1][column]
    profile = load(tmp_path, text([*rows, total]).encode())
    assert len(getattr(profile, table)) == len(rows) - 1
    assert [f"data row {len(rows)}." in note for note in profile.notes if note.code == "totals_set_aside"] == [True]


def test_a_missing_column_is_named(tmp_path):
    rows = [row[:10] + row[11:] for row in rows_of("kernels")]
    with pytest.raises(ReadError, match=r"lacks the column 'Duration\(us\)'"):
        load(tmp_path, text(rows).encode()).hotspots()


def test_a_counter_with_a_word_in_it_is_not_retyped_silently(tmp_path):
    rows = rows_of("kernels")
    rows[3][rows[0].index("aic_mac_ratio")] = "#DIV/0!"
    profile = load(tmp_path, text(rows).encode())
    assert any("aic_mac_ratio is kept as text" in note and "data row 3" in note for note in profile.notes)


def test_an_ambiguous_comma_is_not_guessed(tmp_path):
    data = b"OP Type\tCore Type\tCount\tTotal Time(us)\nAdd\tAI_CORE\t1\t1,250\n"
    with pytest.raises(ReadError, match=r"'1,250' may be a decimal mark"):
        load(tmp_path, data).hotspots()


def test_a_workbook_beside_the_other_files_replaces_a_missing_csv(sample_copy):
    output = sample_copy / "ASCEND_PROFILER_OUTPUT"
    (output / "kernel_details.csv").unlink()
    (output / "kernel_details.xlsx").write_bytes(workbook(rows_of("kernels")))
    assert npuprof_nb.load(sample_copy).kernels["aic_mac_ratio"].max() == 0.86


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"], include_characters=',"\n'), min_size=1).map(
            lambda name: f"<{name}>"
        ),
        min_size=1,
        max_size=5,
    )
)
def test_any_name_survives(tmp_path_factory, names):
    rows = [["Name", "Start Time(us)", "Duration(us)"], *([name, start, 2] for start, name in enumerate(names))]
    file = write_csv(tmp_path_factory.getbasetemp() / "names.csv", rows)
    assert npuprof_nb.read_kernel_details(file)["name"].tolist() == names


@given(st.sampled_from(list(FILES)), st.integers(0, 2500), st.integers(0, 40), st.binary(max_size=6))
def test_damage_gives_a_summary_or_the_kits_own_error(tmp_path_factory, table, at, length, junk):
    data = text(rows_of(table)[:6]).encode()
    at %= len(data)
    try:
        said = repr(load(tmp_path_factory.getbasetemp(), data[:at] + junk + data[at + length :], "damaged.csv"))
    except NpuprofError as error:
        said, expected = str(error), "damaged.csv"
    else:
        expected = "Ascend NPU"
    assert expected in said
