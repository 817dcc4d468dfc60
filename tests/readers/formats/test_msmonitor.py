"""msMonitor's files, made up after its source.

Step n begins at 1000 n us on the host and 50 us later on the device. A matmul runs from 100 to 400 us into it, an
all-reduce from 300 to 600, and an addition from 700 to 800. So 400 us compute, 200 only communicate, and 400 are free.
"""

import json
import pickle

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from npuprof_nb.readers import registry
from npuprof_nb.readers.format import ReadOptions
from tests.builders import cells, database

EPOCH_NS = 1_767_000_000_000_000_001  # A float cannot hold it.
MATMUL = "MatMulV2_ND_ND_FP16_FP16_false_true_all_98513"
ADD = "aclnnAdd_AddAiCore_Add"
HOST = {"processId": 77, "threadId": 78}
GROUPS = {"a": {"group_name": "dp", "global_ranks": [0, 1]}}
SPLIT = ("step_us", "computing_us", "exposed_communication_us", "overlapped_us", "free_us")


def record(kind, name, start_us, end_us, **fields):
    times = {"startNs": EPOCH_NS + start_us * 1000, "endNs": EPOCH_NS + end_us * 1000}
    return {"kind": kind, "name": name, **times, **fields}


def kernel(name, start_us, end_us, correlation, stream=2, type="KERNEL_AIVEC"):
    return record("Kernel", name, start_us, end_us, deviceId=3, streamId=stream, type=type, correlationId=correlation)


def step(n):
    t, first = 1000 * n, 3 * n + 1
    collective = {"commName": "a", "dataType": "FP16", "count": 512, "algType": "MESH", "correlationId": first + 1}
    mark = {"domain": "default", "id": n}
    return [
        record("API", "MatMul", t + 60, t + 70, correlationId=first, **HOST),
        record("API", "hcom_allReduce_", t + 70, t + 80, correlationId=first + 1, **HOST),
        record("API", "Add", t + 80, t + 90, correlationId=first + 2, **HOST),
        kernel(MATMUL, t + 100, t + 400, first, type="KERNEL_AICORE"),
        record("Communication", "hcom_allReduce_", t + 300, t + 600, deviceId=3, streamId=9, **collective),
        kernel("AllReduceAivKernel", t + 310, t + 590, first + 1, stream=9),
        kernel(ADD, t + 700, t + 800, first + 2),
        record("Marker", "forward", t + 55, t + 75, sourceKind="Host", domain="default", id=1000 + n, **HOST),
        record("Marker", f"step {n}", t, t + 1000, sourceKind="Host", **mark, **HOST),
        record("Marker", f"step {n}", t + 50, t + 1050, sourceKind="Device", deviceId=3, streamId=2, **mark),
    ]


def run(steps=4):
    return [each for n in range(steps) for each in step(n)]


def write(folder, records, *, rank=0, lines=100, closed=True, time=20260101120000000):
    """Write rotated files, and return them in order."""
    if closed:
        groups = {"kind": "parallel_group_info", "value": json.dumps(GROUPS)}
        records = [*records, groups, {"kind": "rank_device_map", "rank": rank, "device": [3]}]
    files = []
    for first in range(0, len(records), lines):
        files.append(folder / f"msmonitor_{77 + rank}_{time + first}_{rank}.jsonl")
        texts = [json.dumps(each, sort_keys=True, separators=(",", ":")) for each in records[first : first + lines]]
        files[-1].write_text("\n".join(texts) + "\n")
    return files


def write_database(file, records, *, closed=True):
    ids = {}

    def text(value):
        return ids.setdefault(value, len(ids))

    tables = {}
    for number, each in enumerate(records):
        kind, name = each["kind"], text(each["name"])
        row = {"startNs": each["startNs"], "endNs": each["endNs"]}
        row["connectionId"] = each.get("correlationId") or 4_000_000_000 + each["id"]
        if kind == "API":
            table, fields = "CANN_API", {"type": 10000, "globalTid": 77 << 32 | 78, "name": name}
        elif kind == "Communication":
            table, fields = "COMMUNICATION_OP", {"opType": name, "groupName": text("a"), "deviceId": 3, "count": 512}
        elif each.get("sourceKind") == "Host":
            table, fields = "MSTX_EVENTS", {"message": name, "globalTid": 77 << 32 | 78, "domainId": text("default")}
        else:
            table, fields = "TASK", {"globalTaskId": number, "deviceId": 3, "streamId": each["streamId"]}
            fields["taskType"] = text(each.get("type", "MsTx"))
        tables.setdefault(table, []).append(row | fields)
        if kind == "Kernel":
            tables.setdefault("COMPUTE_TASK_INFO", []).append({"globalTaskId": number, "name": name})
    if closed:
        tables["STRING_IDS"] = [{"id": number, "value": value} for value, number in ids.items()]
        tables["ENUM_API_TYPE"] = [{"id": 10000, "name": "node"}]
        tables["NPU_INFO"] = [{"id": 3, "name": "UNKNOWN"}]
        tables["RANK_DEVICE_MAP"] = [{"rankId": 5, "deviceId": 3}]
    return database(file, **tables)


def source_of(file):
    (found,) = registry.in_file(file, ReadOptions())
    source = pickle.loads(pickle.dumps(found)).open()
    source.info()
    return source


def codes(notes):
    return {note.code for note in notes} - {"monitor_unverified", "types_inferred", "step_marks_unused"}


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitor")
    write(folder, run(), lines=15)
    return npuprof_nb.load(folder)


def test_rotated_files_are_one_profile_in_which_a_collective_counts_once(profile):
    assert (profile.info.format, profile.info.rank, profile.info.device) == ("msmonitor", 0, None)
    assert profile.info.metadata == {"parallel_group_info": GROUPS}
    assert len(profile.kernels) == 4 * 3
    assert cells(profile.kernels[3:6], "step", "device", "type", "core", "start_ns", "duration_us") == [
        [1, 3, "MatMulV2", "AI_CORE", EPOCH_NS + 1_100_000, 300],
        [1, 3, "hcom_allReduce_", "COMMUNICATION", EPOCH_NS + 1_300_000, 300],
        [1, 3, "Add", "AI_VECTOR_CORE", EPOCH_NS + 1_700_000, 100],
    ]
    # Both hashes of a name of one letter are its code.
    assert cells(profile.collectives, "type", "group") == [["allreduce", str(97 << 32 | 97)]] * 4


def test_the_steps_follow_the_marks_but_for_the_first_which_rotation_may_have_cut(profile):
    assert cells(profile.steps, "step", *SPLIT) == [[n, 1000, 400, 200, 100, 400] for n in (1, 2, 3)]
    assert {"monitor_unverified", "step_marks_unused"} <= {note.code for note in profile.notes}


def test_calls_launch_the_kernels_and_marks_are_ranges(profile):
    launching = profile.events["name"][profile.launches["event"]]
    assert launching.tolist() == ["MatMul", "hcom_allReduce_", "Add"] * 4
    assert profile.events.loc[profile.events["name"] == "forward", "duration_us"].tolist() == [20] * 4


def test_a_saved_profile_keeps_its_kernels_and_the_note(profile, tmp_path):
    saved = source_of(profile.save(tmp_path / "p.npuprof"))
    assert saved.table("kernels")["duration_us"].sum() == 4 * 700
    assert "monitor_unverified" in {note.code for note in saved.notes()}


@pytest.mark.parametrize("name", ["msmonitor_77_20260101120000000_5.db", "renamed.db"])
def test_the_database_is_not_taken_for_the_profilers(tmp_path, name):
    source = source_of(write_database(tmp_path / name, run(2)))
    assert (source.info().format, source.info().rank, source.info().device) == ("msmonitor", 5, None)
    assert cells(source.table("kernels"), "step", "kind", "duration_us") == [
        [n, kind, us] for n in (0, 1) for kind, us in (("compute", 300), ("communication", 300), ("compute", 100))
    ]
    assert len(source.table("launches")) == 6


def test_the_database_of_a_monitor_that_never_stopped_is_refused(tmp_path):
    with pytest.raises(ReadError, match="writes only as it stops"):
        source_of(write_database(tmp_path / "msmonitor_77_1_0.db", run(1), closed=False))


def test_a_folder_of_ranks_needs_a_choice(tmp_path):
    for rank in (0, 1):
        write(tmp_path, run(1 + rank), rank=rank, lines=8)
    with pytest.raises(ReadError, match="holds 2 ranks"):
        npuprof_nb.load(tmp_path)
    assert len(npuprof_nb.load(tmp_path, rank=1).kernels) == 6


def test_a_file_stands_for_its_recording_and_not_for_the_next(tmp_path):
    first = write(tmp_path, run(2), lines=8)
    write(tmp_path, run(1), time=20260101130000000)
    with pytest.raises(ReadError, match="holds 2 profiles"):
        npuprof_nb.load(tmp_path)
    assert len(source_of(first[1]).table("kernels")) == 6


def test_a_renamed_file_is_known_by_its_content(tmp_path):
    (file,) = write(tmp_path, run(1), rank=-1)
    source = source_of(file.rename(tmp_path / "log.txt"))
    assert (source.info().format, source.info().rank) == ("msmonitor", None)


def test_a_torn_end_costs_its_line_and_the_step_that_may_lack_kernels(tmp_path):
    (file,) = write(tmp_path, [*run(3), kernel(ADD, 3100, 3200, 10)], closed=False)
    file.write_bytes(file.read_bytes()[:-20])
    source = source_of(file)
    assert source.table("kernels")["step"].fillna(-1).tolist() == [-1] * 3 + [1] * 3 + [-1] * 3
    assert codes(source.notes()) == {"table_cut_off", "monitor_unfinished"}


@pytest.mark.parametrize("damage", ["none", "removed", "emptied"])
def test_a_lost_file_in_the_middle_is_noticed(tmp_path, damage):
    files = write(tmp_path, [kernel(ADD, 10 * n, 10 * n + 5, n + 1) for n in range(250)], rank=-1)
    if damage == "removed":
        files[1].unlink()
    if damage == "emptied":
        files[1].write_text("")
    assert codes(source_of(files[0]).notes()) == (set() if damage == "none" else {"slice_missing"})


def test_odd_lines_are_counted_and_the_rest_is_read(tmp_path):
    nameless, endless = kernel(ADD, 900, 910, 7), kernel(ADD, 920, 930, 8)
    del nameless["name"], endless["endNs"]
    odd = [nameless, endless, record("MemCpy", "copy", 940, 950, deviceId=3), None, kernel(ADD, 1, 2, "one")]
    source = source_of(*write(tmp_path, [*step(0), *odd]))
    assert source.table("kernels")["duration_us"].tolist() == [300, 300, 100, 10]
    assert codes(source.notes()) == {"fields_missing", "kernels_left_out", "kinds_unknown", "events_left_out"}
    assert source.table("left_out").query("effect == 'lost'")["count"].tolist() == [1, 1]


def test_an_empty_file_is_refused(tmp_path):
    file = tmp_path / "msmonitor_77_1_0.jsonl"
    file.touch()
    with pytest.raises(ReadError, match="is empty"):
        npuprof_nb.load(file)
    with pytest.raises(ReadError, match="holds no whole record"):
        repr(npuprof_nb.load(tmp_path).info)


def test_collectives_without_kernels_give_no_split(tmp_path):
    source = source_of(*write(tmp_path, [each for each in run(2) if each["kind"] != "Kernel"]))
    assert source.table("collectives")["duration_us"].tolist() == [300, 300]
    assert codes(source.notes()) == {"monitor_without_kernels"}
    with pytest.raises(MissingDataError):
        source.table("kernels")


def test_a_rank_without_collectives_says_so(tmp_path):
    source = source_of(*write(tmp_path, [kernel(ADD, 0, 5, 1)]))
    assert codes(source.notes()) == {"monitor_without_collectives"}


@pytest.mark.parametrize(("absent", "steps"), [((), [-1] * 3 + [1] * 3), (("API",), [-1] * 6)])
def test_without_the_devices_marks_only_launches_tell_the_steps(tmp_path, absent, steps):
    records = [each for each in run(2) if each.get("sourceKind") != "Device" and each["kind"] not in absent]
    assert source_of(*write(tmp_path, records)).table("kernels")["step"].fillna(-1).tolist() == steps
