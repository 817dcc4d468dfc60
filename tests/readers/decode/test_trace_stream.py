import gzip
import json
import zlib
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb import NpuprofError, ReadError
from npuprof_nb.readers.decode import files, json_text, trace_repair, trace_stream
from npuprof_nb.readers.decode.json_objects import Objects
from npuprof_nb.readers.decode.trace_table import decode_column, read_trace
from tests.builders import cells, span

AWKWARD = st.text(st.sampled_from(["}", "{", ",", "]", "[", '"', "\\", " ", ":", "é", "a", "0", "7"]), max_size=8)
NUMBER = st.sampled_from([0, 5, 7, 10, 42, -3, 1736408885738076280])
VALUE = AWKWARD | NUMBER | st.none() | st.builds(lambda inner: [{"a": inner}, {"n": [1, {}]}], AWKWARD)
EVENT = st.fixed_dictionaries(
    {"ph": st.sampled_from("XXC"), "ts": st.sampled_from([1, 2.5, 3.5, "1736408885738076.281"])},
    optional={
        "name": AWKWARD,
        "other": st.just({"a": 1, "name": "no", "args": {"n": 2}}),
        "args": st.fixed_dictionaries({}, optional={"a": VALUE, "n": NUMBER, "ts": VALUE}) | st.just([{"a": 1}]),
    },
)
SPELLINGS = [{}, {"indent": 1}, {"indent": 40}, {"separators": (",", ":")}, {"separators": (" ,\r\n", " : ")}]


def read_in_chunks(path, chunk_bytes):
    """Return a trace's header, its notes, and the name, start and two arguments of each span."""
    notes = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_stream, "CHUNK_BYTES", chunk_bytes)
        trace = read_trace([path], {"a": "a", "n": "n"}, notes.append, integers=["n"])
    spans = trace.spans.assign(a=decode_column(trace.spans["a"], json.dumps))
    return trace.header, notes, cells(spans, "name", "start_ns", "a", "n")


def as_a_row(event):
    arguments = event["args"] if isinstance(event.get("args"), dict) else {}
    text = None if arguments.get("a") is None else json.dumps(arguments["a"])
    return [event.get("name"), int(Decimal(str(event["ts"])) * 1000), text, arguments.get("n")]


@settings(max_examples=40)
@given(st.lists(EVENT, max_size=12), st.integers(60, 900), st.sampled_from(SPELLINGS), st.booleans())
def test_streaming_equals_json_load_wherever_the_chunks_end(tmp_path_factory, events, chunk, spelling, bare):
    others = {"before": [{"x": 1}, {"x": 2}], "after": [{"ph": "X", "ts": "no"}, {"ph": "X", "ts": 1}, {"y": 2}]}
    content = events if bare else {"before": others["before"], "traceEvents": events, "after": others["after"]}
    path = tmp_path_factory.getbasetemp() / "stream.json"
    path.write_bytes(json.dumps(content, ensure_ascii=False, **spelling).encode())
    header = {} if bare else others | {"traceEvents": []}
    assert read_in_chunks(path, chunk) == (header, [], [as_a_row(event) for event in events if event["ph"] == "X"])


ALIKE = json.dumps([{"ph": "X", "name": f"k{n}", "ts": 10 + n, "args": {"a": 20 + n, "n": n}} for n in range(9)])
JUNK = st.sampled_from([b"", b'"', b"\\", b"}", b"{", b"]", b",", b"\xff", b"\n", b"x", b"}, {", b"null"])


@settings(max_examples=30)
@given(st.integers(2, len(ALIKE)), st.integers(0, 3), JUNK, st.integers(100, 700))
def test_damage_reads_as_it_does_with_care_alone(tmp_path_factory, at, length, junk, chunk):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_bytes(ALIKE[:at].encode() + junk + ALIKE[at + length :].encode())

    def outcome(chunk_bytes):
        try:
            return read_in_chunks(path, chunk_bytes)
        except ReadError as error:
            return str(error)

    quick = outcome(chunk)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_stream, "_tried", lambda convert, piece: (piece, None))
        assert quick == outcome(10_000)


@pytest.mark.parametrize("number", [0, 4, 7])
@pytest.mark.parametrize(("sound", "spoilt"), [('"a": 2', '"a": 0'), ("\\ud6", "\\ud8")], ids=["zero", "surrogate"])
def test_one_digit_can_spoil_an_event_that_has_the_shape_of_sound_ones(tmp_path, number, sound, spoilt):
    events = [f'{{"ph": "X", "name": "\\ud63d", "ts": {n}, "args": {{"a": 2{n}}}}}' for n in range(9)]
    events[number] = events[number].replace(sound, spoilt)
    (tmp_path / "t.json").write_text(f"[{', '.join(events)}]")
    _, (note,), rows = read_in_chunks(tmp_path / "t.json", 10_000)
    assert "1 " in note
    assert [row[1] for row in rows if row[0] == "\ud63d"] == [1000 * n for n in range(9) if n != number]


def test_a_sound_trace_needs_care_only_for_its_last_event(tmp_path, monkeypatch):
    taken, take = [], trace_repair.CarefulReader.take
    monkeypatch.setattr(trace_repair.CarefulReader, "take", lambda self, text: taken.append(text) or take(self, text))
    (tmp_path / "t.json").write_text(ALIKE)
    assert len(read_in_chunks(tmp_path / "t.json", 200)[2]) == 9
    assert taken == [ALIKE[ALIKE.rindex('{"ph"') :].encode()]


@pytest.mark.parametrize("awkward", ['{"a": 1}, {"b": 2}', [{"a": 1}, {"b": 2}]])
def test_events_share_a_shape_though_they_hold_what_looks_like_a_boundary(awkward):
    text = "".join(json.dumps({"ph": "X", "ts": n, "args": {"a": awkward}}) + ", " for n in range(9))
    examples, shapes = Objects(memoryview(f" {text}".encode()), [("ts",)]).by_shape()
    assert (examples.tolist(), shapes.tolist()) == ([0], [0] * 9)


def test_the_offset_of_damage_is_right_far_into_a_text(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_repair, "_MOST_PASSED_BYTES", 100)
    text = ALIKE.replace('"k1"', '"k\\q"').replace('"ts": 17', '"ts": 1x')
    (tmp_path / "t.json").write_text(text)
    _, notes, rows = read_in_chunks(tmp_path / "t.json", 10_000)
    assert [row[1] for row in rows] == [1000 * ts for ts in range(10, 19) if ts != 17]
    seventh = text.index('{"ph": "X", "name": "k7"')
    assert notes[1].endswith(f"left out 1 damaged event, at byte {seventh}.")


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
    assert f"left out 1 damaged event, at byte {TRACE.index(b'}, {') + 3}" in profile.notes[0]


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


NUMBERS = str(list(range(9000))).encode()
PACKED_NUMBERS = gzip.compress(NUMBERS)


@settings(max_examples=40)
@given(st.integers(2, len(PACKED_NUMBERS)) | st.integers(-9, -1), st.sampled_from([100, 8192, 10_000, 1 << 20]))
def test_a_gzip_file_gives_all_that_lies_before_a_cut(tmp_path_factory, cut, chunk):
    path = tmp_path_factory.getbasetemp() / "cut.gz"
    path.write_bytes(PACKED_NUMBERS[:cut])
    expected = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(PACKED_NUMBERS[:cut])
    assert b"".join(json_text.unpacked_chunks(path, chunk)) == expected


def test_a_gzip_file_may_have_several_members_and_padding(tmp_path):
    (tmp_path / "t.gz").write_bytes(PACKED_NUMBERS * 2 + bytes(512))
    assert b"".join(json_text.unpacked_chunks(tmp_path / "t.gz", 1000)) == NUMBERS * 2


@pytest.mark.parametrize("damage", [b"\xff" * 9, bytes(9)])
@pytest.mark.parametrize("at", [10, 5000, len(PACKED_NUMBERS) - 8])
def test_damage_anywhere_in_a_gzip_file_is_named(tmp_path, at, damage):
    (tmp_path / "t.gz").write_bytes(PACKED_NUMBERS[:at] + damage + PACKED_NUMBERS[at + len(damage) :])
    with pytest.raises(ReadError, match="damaged gzip"):
        list(json_text.unpacked_chunks(tmp_path / "t.gz", 1000))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(tmp_path, encoding):
    assert len(load(tmp_path, TRACE.decode().encode(encoding)).kernels) == 3


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(ReadError, match="nests JSON"):
        load(tmp_path, TRACE.replace(b'"args": {}', b'"args": ' + b"[" * 200_000, 1)).hotspots()
    monkeypatch.setattr(trace_repair, "MAX_EVENT_BYTES", 1000)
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
