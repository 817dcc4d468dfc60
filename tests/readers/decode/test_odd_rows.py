"""Totals, repeats, impossible times and stray cells are set aside, and the rows that only look like them stay."""

import csv
import io
import shutil

import pytest
import xlsxwriter
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.readers.decode import layouts
from npuprof_nb.readers.formats.ascend import text_export
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS
from npuprof_nb.readers.formats.ascend.csv_tables import read_table
from tests.builders import EPOCH_US, cells, write_csv
from tests.conftest import SAMPLE_OUTPUT

MEASURES = {
    "kernels": ("Name", "Duration(us)"),
    "op_statistic": ("OP Type", "Total Time(us)"),
    "step_trace": ("Step", "Computing"),
    "operators": ("Name", "Host Total Duration(us)"),
    "memory": ("Component", "Total Allocated(MB)"),
    "operator_memory": ("Name", "Size(KB)"),
}
HEADER = ["Step Id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)"]


def at(us):
    return f"{EPOCH_US + us}.125\t"


def kernels():
    """Four kernels, of 100 us together."""
    return [[1, "mm", "MatMul", "AI_CORE", at(100 * number), 10 * number] for number in (1, 2, 3, 4)]


def sample_rows(table):
    with (SAMPLE_OUTPUT / f"{LAYOUTS[table].file}.csv").open(newline="") as stream:
        return list(csv.reader(stream))[:13]


def read(file, table="kernels"):
    notes = []
    frame = read_table(table, file, notes.append, None)
    return frame, [note.code for note in notes]


def as_text(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def total_of(table, rows, label):
    header, *data = rows
    name, measure = map(header.index, MEASURES[table])
    total = [""] * len(header)
    total[name], total[measure] = label, sum(float(row[measure] or 0) for row in data)
    return total


EDITS = {
    "a total": (lambda table, rows: [*rows, total_of(table, rows, "Total")], "totals_set_aside"),
    "a total on top": (lambda table, rows: [rows[0], total_of(table, rows, "合计"), *rows[1:]], "totals_set_aside"),
    "a bare sum": (lambda table, rows: [*rows, total_of(table, rows, "")], "totals_set_aside"),
    "rows twice": (lambda table, rows: rows + rows[1:], "repeats_set_aside"),
    "the file thrice": (lambda table, rows: rows * 3, "repeats_set_aside"),
    "a remark": (lambda table, rows: [*rows, [], ["checked by Ann"]], "stray_cells"),
    "a remark beside": (lambda table, rows: [rows[0], [*rows[1], "", "slow?"], *rows[2:]], "stray_cells"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("table", MEASURES)
def test_what_people_add_is_set_aside_in_every_table(tmp_path, table, edit):
    rows, (change, code) = sample_rows(table), EDITS[edit]
    clean, clean_codes = read(write_csv(tmp_path / "clean.csv", rows), table)
    edited, codes = read(write_csv(tmp_path / "edited.csv", change(table, rows)), table)
    assert_frame_equal(edited, clean)
    assert (len(clean), clean_codes, codes) == (len(rows) - 1, [], [code])


ODD_KERNELS = {
    "a total across all numbers": ([4, "Total", "", "", 4 * EPOCH_US * 10, 100], "none"),
    "a label among the numbers": (["Sum", "", "", "", "", 100], "none"),
    "a filled-down total": ([1, "total", "MatMul", "AI_CORE", at(900), 100], "none"),
    "a sum under any name": (["", "my kernels", "", "", "", 100], "none"),
    "a mean": (["", "Average", "", "", "", 25], "none"),
    "a repeat": (kernels()[1], "none"),
    "a start of zero": ([1, "mm", "MatMul", "AI_CORE", "0.000\t", 5], "lost"),
    "a negative start": ([1, "mm", "MatMul", "AI_CORE", "-7.000\t", 5], "lost"),
    "a start that lost digits": ([1, "mm", "MatMul", "AI_CORE", "17786556.125\t", 5], "lost"),
    "no start": ([1, "Sum", "Sum", "AI_CORE", "", 5], "lost"),
    "no duration": ([1, "Mean", "Mean", "AI_CORE", at(900), ""], "lost"),
    "a duration of zero": ([1, "mm", "MatMul", "AI_CORE", at(900), 0], "lost"),
    "a negative duration": ([1, "mm", "MatMul", "AI_CORE", at(900), -5], "lost"),
}


@pytest.mark.parametrize("odd", ODD_KERNELS)
def test_odd_kernels_are_counted_and_large_files_read_as_small_ones_do(tmp_path, monkeypatch, odd):
    row, effect = ODD_KERNELS[odd]
    file = write_csv(tmp_path / "k.csv", [HEADER, *kernels(), row])
    monkeypatch.setattr(text_export, "SMALL_CSV_BYTES", 0)
    quick = npuprof_nb.load(file)
    assert cells(quick.hotspots(), "type", "count", "total_us") == [["MatMul", 4, 100]]
    assert cells(quick._results.source.table("left_out"), "effect", "count") == [[effect, 1]]
    monkeypatch.setattr(layouts, "read_typed", lambda *arguments: None)
    careful = npuprof_nb.load(file)
    assert_frame_equal(careful.kernels, quick.kernels)
    assert careful._results.source.notes() == quick._results.source.notes()
    with pytest.warns(UserWarning, match="set aside 1 .* data row 5"):
        assert len(npuprof_nb.read_kernel_details(file)) == 4


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("kernels", [HEADER, *kernels(), ["", "mm", "MatMul", "AI_CORE", at(900), 100]]),
        ("kernels", [HEADER, *kernels(), ["", "Sum", "N/A", "N/A", at(900), 100]]),
        ("kernels", [HEADER, *kernels(), [1, "total", "total", "AI_CORE", at(900), 7]]),
        ("kernels", [HEADER, *([1, "mm", "MatMul", "AI_CORE", f"{us}.000\t", 5] for us in (-5, 0, 5, 10))]),
        ("kernels", [[*HEADER, "Stream ID"], [*kernels()[0], 1], [*kernels()[0], 2]]),
        (
            "op_statistic",
            [
                ["OP Type", "Core Type", "Count", "Total Time(us)"],
                *([name, "AI_CORE", 1, us] for name, us in (("Add", 1), ("Mul", 2), ("Sum", 3))),
            ],
        ),
        ("operators", [["Name", "Host Total Duration(us)"], *[["aten::mm", 2], ["aten::add", 1]] * 2, ["total", 4]]),
        ("operators", [["Name", "Host Total Duration(us)"], *[["aten::mm", 2], ["aten::add", 1]] * 2]),
        ("operators", [["Name", "Host Total Duration(us)"], *[["aten::mm", us] for us in range(9)] * 4]),
        (
            "operator_memory",
            [
                ["Name", "Size(KB)", "Allocation Time(us)", "Release Time(us)"],
                *(["aten::empty", 512, at(1), ""], ["aten::empty", 512, at(2), at(9)], ["", 1024, "", at(5)]),
                *[["aten::empty", 8, "", ""]] * 2,
            ],
        ),
        (
            "step_trace",
            [
                ["Device_id", "Step", "Computing", "Communication(Not Overlapped)", "Free"],
                *([device, "", us, 0, 0] for device, us in enumerate((5, 5, 10))),
            ],
        ),
    ],
)
def test_rows_that_only_look_odd_stay_without_a_note(tmp_path, table, rows):
    frame, codes = read(write_csv(tmp_path / "t.csv", rows), table)
    assert (len(frame), codes) == (len(rows) - 1, [])


def test_a_total_is_known_by_its_label_where_even_the_steps_were_summed(tmp_path):
    header = ["Device_id", "Step", "Computing", "Communication(Not Overlapped)", "Free"]
    rows = [header, [0, 1, 5, 0, 0], [0, 2, 6, 0, 0], ["Total", 3, 11, 0, 0]]
    frame, codes = read(write_csv(tmp_path / "s.csv", rows), "step_trace")
    assert (frame["computing_us"].tolist(), codes) == ([5, 6], ["totals_set_aside"])


def test_a_block_with_an_impossible_release_is_kept_without_it(tmp_path):
    header = ["Name", "Size(KB)", "Allocation Time(us)", "Release Time(us)"]
    rows = [header, ["a", 1, at(1), at(5)], ["b", 2, at(2), "0.000\t"]]
    frame, codes = read(write_csv(tmp_path / "m.csv", rows), "operator_memory")
    assert cells(frame, "size_bytes", "released_ns") == [[1024, (EPOCH_US + 5) * 1000 + 125], [2048, None]]
    assert codes == ["impossible_times"]


def test_starts_that_are_all_zero_leave_the_durations(tmp_path):
    frame, codes = read(write_csv(tmp_path / "k.csv", [HEADER, *[[1, "mm", "MatMul", "AI_CORE", "0.000\t", 5]] * 4]))
    assert (cells(frame, "start_ns", "duration_us"), codes) == ([[None, 5]] * 4, ["impossible_times"])


def test_joined_files_that_differ_are_told_of_or_refused(tmp_path):
    frame, codes = read(write_csv(tmp_path / "k.csv", [HEADER, *kernels()[:2], HEADER, *kernels()[2:]]))
    assert (len(frame), codes) == (4, ["header_repeated"])
    header = ["Step", "Computing", "Communication(Not Overlapped)", "Free"]
    with pytest.raises(ReadError, match="step 1 of one device more than once"):
        npuprof_nb.read_step_trace(write_csv(tmp_path / "s.csv", [header, [1, 5, 0, 0], [1, 6, 0, 0]]))


def test_an_error_counts_the_rows_that_were_set_aside(tmp_path):
    rows = [HEADER, ["Total", "", "", "", "", 100], *kernels(), [1, "mm", "MatMul", "AI_CORE", at(900), "fast"]]
    with pytest.raises(ReadError, match=r"data row 6, .*'fast'"):
        read(write_csv(tmp_path / "k.csv", rows))


def test_a_cut_anywhere_within_a_line_is_noticed(tmp_path):
    whole, file = as_text([HEADER, *kernels()]), tmp_path / "k.csv"
    last_line = whole.rindex("1,mm")
    for end in range(last_line + 1, len(whole.rstrip())):
        file.write_bytes(whole[:end].encode())
        try:
            outcome = read(file)[1]
        except ReadError as error:
            outcome = ["table_cut_off"] * ("cut off" in str(error))
        assert "table_cut_off" in outcome, whole[last_line:end]
    file.write_bytes(whole.rstrip().encode())
    assert read(file)[1] == []


def test_a_comma_too_many_is_no_stray_cell(tmp_path):
    (tmp_path / "k.csv").write_text(as_text([HEADER, *kernels()]).replace(",20", ",20,5"))
    with pytest.raises(ReadError, match="line 3: 7 cells"):
        read(tmp_path / "k.csv")


def workbook(path, rows, strays):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        for row, column, content in strays:
            sheet.write(row, column, content)
    return path


@pytest.mark.parametrize("place", [(2, 8), (30, 0), (30, 1), (30, 5), (30, 20), (1_048_575, 16_383)])
def test_a_stray_cell_in_a_workbook_is_no_kernel(tmp_path, place):
    frame, codes = read(workbook(tmp_path / "k.xlsx", [HEADER, *kernels()], [(*place, "x")]))
    assert_frame_equal(frame, read(write_csv(tmp_path / "k.csv", [HEADER, *kernels()]))[0])
    assert codes == ["stray_cells"]


@pytest.mark.parametrize(
    ("strays", "message"),
    [
        ([(9 + number, 9 + number, 1) for number in range(1100)], "strewn over"),
        ([(9 + number, 0, "x" * 32_000) for number in range(4500)], "expands to over"),
    ],
    ids=["a diagonal", "a text repeated"],
)
def test_a_workbook_that_would_fill_the_memory_is_refused(tmp_path, strays, message):
    with pytest.raises(ReadError, match=message):
        npuprof_nb.load(workbook(tmp_path / "k.xlsx", [HEADER, *kernels()], strays))


def test_tasks_that_are_no_kernels_are_counted(tmp_path):
    header = ["kernel_name", "kernel_type", "task_time(us)", "task_start(us)"]
    tasks = [("mm", "AI_CORE", 7), ("N/A", "EVENT_WAIT", 0), ("N/A", "EVENT_WAIT", 2), ("N/A", "FFTS_PLUS", 9)]
    rows = [[*task, at(10 * number)] for number, task in enumerate([*tasks, ("mm", "AI_CORE", -1)])]
    profile = npuprof_nb.load(write_csv(tmp_path / "task_time.csv", [header, *rows]))
    assert profile.kernels["duration_us"].tolist() == [7]
    left_out = profile._results.source.table("left_out")
    assert cells(left_out, "effect", "count", "total_us") == [["lost", 1, None], ["none", 2, 2], ["lost", 1, 9]]


def test_the_table_of_a_cluster_is_no_profile(real, tmp_path):
    file = shutil.copyfile(next(real.rglob("cluster_step_trace_time.csv")), tmp_path / "any name.csv")
    for opener, path in ((npuprof_nb.load, file), (npuprof_nb.load, tmp_path), (npuprof_nb.read_step_trace, file)):
        with pytest.raises(ReadError, match="load_cluster"):
            opener(path)
