"""The short cuts that large files take must give what the careful ways give."""

import json
import threading

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.cli import main
from npuprof_nb.readers.decode import layouts, trace_table, vendor_csv
from npuprof_nb.readers.formats.ascend import text_export
from tests.builders import LEVEL0_HEADER, cells, read_csv, write_csv
from tests.conftest import SAMPLE_OUTPUT

OUTPUT = "ASCEND_PROFILER_OUTPUT"


@pytest.mark.parametrize("table", ["kernels", "operators", "memory", "operator_memory", "step_trace"])
def test_csv_files_read_the_same_in_small_blocks_and_with_care(monkeypatch, table):
    with monkeypatch.context() as patch:
        patch.setattr(vendor_csv, "BLOCK_BYTES", 3000)
        patch.delattr(layouts, "_read_with_care")
        quick = getattr(npuprof_nb.sample(), table)
    declined = []
    monkeypatch.setattr(layouts, "read_typed", lambda *arguments: declined.append(arguments))
    assert_frame_equal(quick, getattr(npuprof_nb.sample(), table), check_exact=True)
    assert declined


def test_a_column_outgrows_the_room_that_its_first_block_suggested(tmp_path, monkeypatch):
    monkeypatch.setattr(vendor_csv, "BLOCK_BYTES", 2000)
    rows = [["A" * (900 if n < 4 else 1), "Add", "AI_CORE", f"{n}.000\t", n + 1, 0, 1] for n in range(900)]
    file = write_csv(tmp_path / "k.csv", [LEVEL0_HEADER, *rows])
    assert npuprof_nb.read_kernel_details(file)["duration_us"].tolist() == list(range(1, 901))


def test_hotspots_from_a_few_columns(monkeypatch):
    monkeypatch.setattr(text_export, "SMALL_CSV_BYTES", 0)
    widths, read_typed = [], layouts.read_typed

    def counting(path, dialect, kinds, wanted):
        if path.name == "kernel_details.csv":
            widths.append(len(wanted))
        return read_typed(path, dialect, kinds, wanted)

    monkeypatch.setattr(layouts, "read_typed", counting)
    rows = [row for row in read_csv(SAMPLE_OUTPUT / "kernel_details.csv") if row["Type"] == "MatMulV3"]
    expected = ["MatMulV3", len(rows), pytest.approx(sum(float(row["Duration(us)"]) for row in rows))]
    assert cells(npuprof_nb.sample().hotspots(category="matmul"), "type", "count", "total_us") == [expected]
    assert 0 < max(widths) < len(rows[0]) / 2


def test_a_trace_reads_the_same_in_small_batches_and_indented(sample_copy, monkeypatch):
    trace = sample_copy / OUTPUT / "trace_view.json"
    expected = npuprof_nb.sample().events
    trace.write_text(json.dumps(json.loads(trace.read_text()), indent=1))
    monkeypatch.setattr("npuprof_nb.readers.decode.trace_stream.CHUNK_BYTES", 20_000)
    monkeypatch.setattr("npuprof_nb.support.threads.MANY_ROWS", 100)
    assert_frame_equal(npuprof_nb.load(sample_copy).events, expected)


@pytest.mark.parametrize("name", ["AI Core Freq", "AI Core Freq Die 0"])
def test_the_clock_comes_with_the_events(sample_copy, monkeypatch, name):
    trace = sample_copy / OUTPUT / "trace_view.json"
    clock = [{"name": name, "ph": "C", "ts": ts, "args": {"MHz": mhz}} for ts, mhz in (("1", 1800), ("2", 900))]
    trace.write_text(json.dumps(json.loads(trace.read_text()) + clock))
    monkeypatch.delattr("npuprof_nb.readers.formats.ascend.trace_view.derive_counters")
    assert "mean clock of 900 MHz" in npuprof_nb.load(sample_copy).advise().set_index("rule")["finding"]["throttling"]


def test_communication_files_with_nan_and_a_bom(sample_copy):
    file = sample_copy / OUTPUT / "communication.json"
    file.write_text(file.read_text().replace('"Wait Time(ms)": ', '"Wait Time(ms)": NaN, "x": '), encoding="utf-8-sig")
    found, expected = npuprof_nb.load(sample_copy).collectives, npuprof_nb.sample().collectives
    assert_frame_equal(found, expected.assign(wait_us=float("nan")))


def test_the_sides_of_a_diff_are_read_side_by_side(sample_copy, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(text_export, "QUICK_TRACE_BYTES", 0)
    monkeypatch.setattr("npuprof_nb.api.diff_files.cores", lambda: 2)
    monkeypatch.setenv("NPUPROF_CACHE", str(tmp_path / "cache"))
    read, stream = [], trace_table.TraceStream

    def noting_the_thread(path, *more):
        read.append((path.parent, threading.current_thread() is threading.main_thread()))
        return stream(path, *more)

    monkeypatch.setattr(trace_table, "TraceStream", noting_the_thread)
    assert main(["diff", str(sample_copy), str(SAMPLE_OUTPUT), "--output_path", str(tmp_path)]) == 0
    assert "takes as long as in the baseline" in capsys.readouterr().out
    assert sorted(read) == sorted([(sample_copy / OUTPUT, True), (SAMPLE_OUTPUT, False)])
