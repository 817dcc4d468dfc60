"""What is kept of a large profile, and what a selection reads of it, must equal what the whole trace gives."""

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.readers import cache, cached_table
from npuprof_nb.readers.decode.files import OutOfMemoryError
from npuprof_nb.readers.formats.ascend import text_export
from tests.builders import cells, kineto_file, span

KERNELS = "ASCEND_PROFILER_OUTPUT/kernel_details.csv"


@pytest.fixture(autouse=True)
def all_traces_are_large(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    monkeypatch.setattr(cached_table, "BLOCK_ROWS", 64)


@pytest.fixture
def reads(monkeypatch):
    """The tables that were read whole from the cache, and the numbers of the blocks that were read alone."""
    found, read, block = [], cached_table.read, cached_table._Blocks.block
    monkeypatch.setattr(cached_table, "read", lambda file: found.append(file.stem) or read(file))
    monkeypatch.setattr(cached_table._Blocks, "block", lambda self, number: found.append(number) or block(self, number))
    return found


def long_run(path):
    """Write 40 steps of 4 events under one Python call. Step 30 differentiates an operator of step 2."""
    events = [span("python_function", "train.py(1): main", 0, 4000)]
    for step in range(40):
        at = 100 * step
        numbers = {"Sequence number": 2, "Fwd thread id": 1} if step == 30 else {"Sequence number": step}
        events += [
            span("user_annotation", f"ProfilerStep#{step}", at, 100),
            span("python_function", f"nn.Module: M{step}_0", at + 5, 10 if step == 30 else 50),
            span("cpu_op", "aten::mm", at + 20, 20, **numbers),
            span("cuda_runtime", "cudaLaunchKernel", at + 25, 5, correlation=step),
            span("kernel", "gemm", at + 40, step + 1, correlation=step, device=0, stream=7),
        ]
    return kineto_file(path, events)


def test_a_selection_reads_only_the_blocks_that_its_steps_need(tmp_path, reads):
    path = long_run(tmp_path / "t.json")
    for _ in range(2):  # The first reads the trace, and the second finds all in the cache.
        repr(npuprof_nb.load(path).select(steps=1))
    reads.clear()
    selection = npuprof_nb.load(path).select(steps=35)
    assert cells(selection.modules(), "path", "self_us") == [["M35", 36], ["(outside modules)", 0]]
    assert selection.events["name"].tolist()[:3] == ["train.py(1): main", "ProfilerStep#35", "nn.Module: M35_0"]
    assert "1 step" in repr(selection)
    assert "events" not in reads
    assert {each for each in reads if isinstance(each, int)} == {0, 2}


def test_a_backward_operator_brings_its_forward_one_from_another_block(tmp_path):
    path = long_run(tmp_path / "t.json")
    assert len(npuprof_nb.load(path).events) == 161
    table = npuprof_nb.load(path).select(steps=30).modules().query("kernels > 0")
    assert cells(table, "path", "phase", "self_us") == [["M2", "backward", 31]]


def test_a_selection_is_the_same_from_the_trace_and_from_the_cache(sample_copy, reads):
    def results():
        selection = npuprof_nb.load(sample_copy).select(steps=7)
        tables = [getattr(selection, name) for name in ("events", "launches", "steps")]
        return repr(selection), [*tables, selection.gaps(), selection.modules()]

    cold_summary, cold_tables = results()
    results()
    reads.clear()
    summary, tables = results()
    assert any(isinstance(each, int) for each in reads)
    assert summary == cold_summary
    for table, cold in zip(tables, cold_tables, strict=True):
        assert_frame_equal(table, cold, check_exact=True, check_categorical=False)


def test_modules_are_kept_until_anything_that_they_depend_on_changes(sample_copy, reads):
    first = npuprof_nb.load(sample_copy).modules()
    assert_frame_equal(npuprof_nb.load(sample_copy).modules(), first, check_exact=True)
    assert "events" not in reads
    recategorised = npuprof_nb.load(sample_copy, categories={".": "communication"})
    assert recategorised.modules()["kernels"].sum() == 0
    header, one_kernel, *_ = (sample_copy / KERNELS).read_text().splitlines(keepends=True)
    (sample_copy / KERNELS).write_text(header + one_kernel)
    assert npuprof_nb.load(sample_copy).modules()["kernels"].sum() == 1


def test_a_result_that_lacked_a_file_is_not_kept(sample_copy, monkeypatch):
    def fails(*_, **__):
        raise OutOfMemoryError("No memory")

    with monkeypatch.context() as patch:
        patch.setattr(text_export.AscendText, "_launches", fails)
        without_launches = npuprof_nb.load(sample_copy).select(steps=7).gaps()
    assert without_launches["operator"].isna().all()
    assert npuprof_nb.load(sample_copy).select(steps=7).gaps()["operator"].notna().any()
