"""A damaged file spoils only its own table, a changed one is noticed, and a copy of a profile is a whole one."""

import copy
import gc
import gzip
import json
import pickle
import shutil

import pytest

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.model.tables import TABLES
from npuprof_nb.readers.decode import files, json_text, layouts
from tests.builders import EPOCH_US, database, kernel_file, kineto_file, launched, span, strings, write_csv

OUTPUT = "ASCEND_PROFILER_OUTPUT"
SPOILT_BY = {
    "kernel_details.csv": {"kernels", "launches"},
    "step_trace_time.csv": {"step_trace"},
    "operator_details.csv": {"operators"},
    "memory_record.csv": {"memory"},
    "communication.json": {"collectives"},
    "communication_matrix.json": {"links"},
}


@pytest.mark.parametrize("name", SPOILT_BY)
def test_an_empty_file_spoils_only_its_own_tables(sample_copy, name):
    (sample_copy / OUTPUT / name).write_text("")
    (sample_copy / OUTPUT / "trace_view.json").unlink()
    (sample_copy / "npuprof_record.json").unlink()
    source = npuprof_nb.load(sample_copy)._results.source
    spoilt = {}
    for table in TABLES:
        try:
            source.table(table, missing_ok=True)
        except ReadError as error:
            spoilt[table] = f"{name} is empty" in str(error)
    assert spoilt == dict.fromkeys(SPOILT_BY[name], True)
    assert (source.info().rank, source.recorded()) == (0, {"host", "stacks", "memory"})
    assert source.host_step_us() is None


def test_damaged_ranges_leave_the_traces_events(tmp_path):
    output = ascend_text(tmp_path, 100) / OUTPUT
    (output / "trace_view.json").write_text(json.dumps([span("cpu_op", "aten::mm", EPOCH_US, 5)]))
    (output / "msprof_tx.csv").write_text("junk")
    for _ in ("parsed", "cached"):
        source = npuprof_nb.load(tmp_path)._results.source
        assert source.table("events")["name"].tolist() == ["aten::mm"]
        assert [(note.code, "msprof_tx.csv" in note) for note in source.notes()] == [("file_damaged", True)]


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deeply_nested_side_files_are_damaged(sample_copy, tmp_path, depth):
    nested = "[" * depth + "]" * depth
    (sample_copy / "profiler_metadata.json").write_text(f'{{"env": {nested}}}')
    (sample_copy / OUTPUT / "communication.json").write_text(f'{{"step1": {nested}}}')
    profile = npuprof_nb.load(sample_copy)
    assert copy.deepcopy(profile.info).metadata == {}
    assert "info_unreadable" in [note.code for note in profile._results.source.notes()]
    with pytest.raises(ReadError, match=r"communication\.json is damaged: its JSON is nested"):
        _ = profile.collectives


def test_a_lack_of_memory_is_named(sample_copy, tmp_path, monkeypatch):
    def exhaust(*arguments):
        raise MemoryError

    profile = npuprof_nb.load(sample_copy)
    monkeypatch.setattr(layouts, "read_typed", exhaust)
    with pytest.raises(ReadError, match=r"not enough memory to read .*kernel_details\.csv"):
        profile.save(tmp_path / "p.npuprof")


def test_a_gzip_file_past_the_limit_gives_no_text_to_parse(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 2_000_000)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"[" + b"0," * 2_000_000))
    with pytest.raises(ReadError, match="expands to over"):
        next(json_text.text_chunks(tmp_path / "t.gz", 1000))


# Each writer makes a capture in step 1 with one kernel of so many microseconds, and returns the path to load.


def ascend_text(folder, us):
    kernel_file(folder / OUTPUT / "kernel_details.csv", [(1, "MatMul_1", 0, us)])
    header = ["Step", "Computing", "Communication(Not Overlapped)", "Free"]
    write_csv(folder / OUTPUT / "step_trace_time.csv", [header, [1, us, 0, 0]])
    return folder


def kineto(folder, us):
    step = span("user_annotation", "ProfilerStep#1", 100, 900)
    return kineto_file(folder / "t.json", [step, *launched("gemm", 110, 120, us, correlation=1)])


def ascend_db(folder, us):
    (folder / "p.db").unlink(missing_ok=True)
    return database(
        folder / "p.db",
        STRING_IDS=strings("MatMul_1"),
        TASK=[{"startNs": 10**18, "endNs": 10**18 + 1000 * us, "deviceId": 0, "connectionId": 5, "globalTaskId": 7}],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 7}],
    )


def nsight(folder, us):
    (folder / "p.sqlite").unlink(missing_ok=True)
    kernel = {"start": 1000, "end": 1000 + 1000 * us, "deviceId": 0, "globalPid": 1 << 24, "correlationId": 1}
    names = {"shortName": 0, "demangledName": 0}
    return database(folder / "p.sqlite", StringIds=strings("gemm"), CUPTI_ACTIVITY_KIND_KERNEL=[kernel | names])


def perfetto(folder, us):
    return npuprof_nb.load(kineto(folder / "original", us)).to_perfetto(folder / "p.json")


def saved(folder, us):
    return npuprof_nb.load(kineto(folder / "original", us)).save(folder / "p.npuprof")


def archive(folder, us):
    return shutil.make_archive(folder / "sent", "zip", ascend_text(folder / "original", us))


READ_IN_PLACE = [ascend_text, kineto, ascend_db, nsight, perfetto]
HELD_WHOLE = [saved, archive]


def computing_us(profile):
    return profile.kernels["duration_us"].sum()


@pytest.mark.parametrize("write", READ_IN_PLACE)
def test_files_that_change_after_load_are_refused(tmp_path, write):
    path = write(tmp_path / "run", 100)
    unread, deleted = npuprof_nb.load(path), npuprof_nb.load(path)
    pickled = pickle.dumps(unread)
    write(tmp_path / "run", 300)
    for profile in (unread, pickle.loads(pickled)):
        with pytest.raises(ReadError, match="has changed since the profile was loaded"):
            computing_us(profile)
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(ReadError, match="moved or deleted"):
        computing_us(deleted)


@pytest.mark.parametrize("write", READ_IN_PLACE + HELD_WHOLE)
def test_what_was_read_outlives_its_files(tmp_path, write):
    profile = npuprof_nb.load(write(tmp_path / "run", 100))
    summary = repr(profile)
    shutil.rmtree(tmp_path / "run")
    assert (repr(profile), computing_us(profile)) == (summary, 100)


def test_a_later_table_is_not_taken_from_another_capture(tmp_path):
    profile = npuprof_nb.load(ascend_text(tmp_path, 100))
    assert computing_us(profile) == 100
    ascend_text(tmp_path, 300)
    with pytest.raises(ReadError, match=r"step_trace_time\.csv has changed"):
        profile._results.source.table("step_trace")
    with pytest.raises(ReadError, match="has changed"):
        profile.save(tmp_path / "p.npuprof")


def test_a_cached_trace_is_not_completed_from_its_successor(tmp_path):
    computing_us(npuprof_nb.load(kineto(tmp_path, 100)))
    from_cache = npuprof_nb.load(tmp_path / "t.json")
    assert len(from_cache.events) == 2
    assert computing_us(npuprof_nb.load(kineto(tmp_path, 300))) == 300  # This ends the first entry.
    with pytest.raises(ReadError, match="has changed"):
        computing_us(from_cache)


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    profile, read_typed = npuprof_nb.load(ascend_text(tmp_path, 100)), layouts.read_typed
    monkeypatch.setattr(layouts, "read_typed", lambda *given: ascend_text(tmp_path, 3000) and read_typed(*given))
    with pytest.raises(ReadError, match="has changed"):
        computing_us(profile)


def pickled(profile):
    return pickle.loads(pickle.dumps(profile))


@pytest.mark.parametrize("write", [ascend_text, kineto, ascend_db, nsight, perfetto, saved, archive])
def test_profiles_and_selections_are_copied_before_and_after_reading(tmp_path, write):
    profile = npuprof_nb.load(write(tmp_path, 100))
    twins = [pickled(profile), copy.deepcopy(profile)]
    profile.to_dict()
    for original in (profile, profile.select()):
        twins += [pickled(original), copy.deepcopy(original)]
    assert [computing_us(twin) for twin in twins] == [100] * 6
    assert twins[2].info == profile.info


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_the_copy_of_an_archive_outlives_the_original_and_keeps_its_damage(tmp_path, duplicate):
    (ascend_text(tmp_path / "run", 100) / OUTPUT / "memory_record.csv").write_text("")
    twin = duplicate(npuprof_nb.load(shutil.make_archive(tmp_path / "sent", "tar", tmp_path / "run")))
    gc.collect()
    (tmp_path / "sent.tar").unlink()
    assert computing_us(twin.select(steps=1)) == 100
    with pytest.raises(ReadError, match=r"sent\.tar.*memory_record\.csv is empty"):
        _ = twin.memory
