import gzip
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb import NpuprofError, ReadError
from npuprof_nb.readers.decode import files, trace_stream
from tests.builders import span

AWKWARD = st.text(st.sampled_from(["}", "{", ",", "]", "[", '"', "\\", " ", "é", "a"]), max_size=8)
EVENT = st.builds(
    lambda name, inner: {"ph": "X", "name": name, "args": {"list": [{"a": inner}, {"b": 1}]}}, AWKWARD, AWKWARD
)


@given(st.lists(EVENT, max_size=12), st.integers(8, 400), st.sampled_from([None, 1]), st.booleans())
def test_streaming_equals_json_load_wherever_the_chunks_end(tmp_path_factory, events, chunk, indent, bare):
    others = {"before": [{"x": 1}, {"x": 2}], "after": [{"y": 1}, {"y": 2}]}
    content = events if bare else {"before": others["before"], "traceEvents": events, "after": others["after"]}
    path = tmp_path_factory.getbasetemp() / "stream.json"
    path.write_bytes(json.dumps(content, indent=indent, ensure_ascii=False).encode())
    notes = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_stream, "CHUNK_BYTES", chunk)
        stream = trace_stream.TraceStream(path, notes.append)
        read = [{"ph": e.ph, "name": e.name, "args": msgspec.json.decode(e.args)} for batch in stream for e in batch]
    assert (read, notes) == (events, [])
    assert stream.header == ({} if bare else others | {"traceEvents": []})


TRACE = json.dumps(
    {"traceEvents": [span("kernel", name, 10 * n, 5) for n, name in enumerate(["one", "two", "three"])]}
).encode()


def load(tmp_path, data):
    (tmp_path / "trace.json").write_bytes(data)
    return npuprof_nb.load(tmp_path / "trace.json")


@pytest.mark.parametrize(
    ("written", "read"),
    [(b't"wo', 't"wo'), (b"t\\wo", "t\\wo"), (b"two\\", "two\\"), (b"t\xffo", "t\ufffdo"), (b"t\no", "t\no")],
)
def test_a_damaged_name_is_repaired_and_counted(tmp_path, written, read):
    profile = load(tmp_path, TRACE.replace(b"two", written))
    assert profile.kernels["name"].tolist() == ["one", read, "three"]
    assert "repaired 1 event" in profile.notes[0]


def test_an_event_beyond_repair_is_left_out_and_counted(tmp_path):
    profile = load(tmp_path, TRACE.replace(b'"ts": 10', b'"ts": @@'))
    assert profile.kernels["name"].tolist() == ["one", "three"]
    assert f"left out 1 damaged event(s), the first at byte {TRACE.index(b'}, {') + 3}" in profile.notes[0]


@pytest.mark.parametrize(
    "cut", [TRACE.index(b"three"), TRACE.rindex(b', {"ph"') + 1], ids=["in an event", "after a comma"]
)
def test_a_trace_that_is_cut_off_keeps_the_events_before(tmp_path, cut):
    profile = load(tmp_path, TRACE[:cut])
    assert profile.kernels["name"].tolist() == ["one", "two"]
    assert repr(profile).startswith("The trace is cut off")
    assert f"cut off at byte {cut}" in profile.notes[0]


def test_gzip_damage(tmp_path):
    packed = gzip.compress(TRACE, compresslevel=0)
    assert "cut off" in load(tmp_path, packed[: packed.index(b"three")]).notes[0]
    with pytest.raises(ReadError, match="damaged gzip"):
        load(tmp_path, packed.replace(b"three", b"threw")).hotspots()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(tmp_path, encoding):
    assert len(load(tmp_path, TRACE.decode().encode(encoding)).kernels) == 3


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(ReadError, match="nests JSON"):
        load(tmp_path, TRACE.replace(b'"args": {}', b'"args": ' + b"[" * 200_000, 1)).hotspots()
    monkeypatch.setattr(trace_stream, "MAX_EVENT_BYTES", 1000)
    with pytest.raises(ReadError, match="byte 17: an event is damaged or longer"):
        load(tmp_path, TRACE[: TRACE.index(b"one")] + b"x" * 2000).hotspots()
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 1000)
    with pytest.raises(ReadError, match="expands to over 300 times"):
        load(tmp_path, gzip.compress(TRACE + b" " * 1_000_000)).hotspots()


@settings(max_examples=30)
@given(
    st.integers(0, len(TRACE)),
    st.integers(0, 12),
    st.binary(max_size=4) | st.sampled_from([b"null", b"[]", b'"x"', b"-", b"1e99"]),
)
def test_damage_gives_a_summary_or_the_kits_own_error(tmp_path_factory, at, length, junk):
    try:
        said = repr(load(tmp_path_factory.mktemp("damage"), TRACE[:at] + junk + TRACE[at + length :]))
    except NpuprofError as error:
        said, expected = str(error), "trace.json"
    else:
        expected = "kernel"
    assert expected in said


def test_a_list_of_other_things_than_events_is_refused_early(tmp_path):
    with pytest.raises(ReadError, match="entries that are no events"):
        load(tmp_path, b'{"traceName": "a", "traceEvents": [' + b"0," * 20_000 + b"0]}").hotspots()


@pytest.mark.parametrize("value", [b"[" * 700 + b"]" * 700, b"9" * 5000], ids=["deep", "long"])
def test_an_argument_beyond_pythons_limits_gives_the_kits_own_error(tmp_path, value):
    events = [span("cpu_op", "aten::mm", 0, 5, **{"Input Dims": "VALUE"})]
    data = json.dumps({"traceEvents": events}).encode().replace(b'"VALUE"', b"[" + value + b"]")
    try:
        outcome = load(tmp_path, data).kernels["name"].item()
    except ReadError as error:  # The limits depend on Python's version.
        outcome = str(error)
    assert outcome == "aten::mm" or "Export the trace again" in outcome
