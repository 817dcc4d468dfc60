"""Pickles are read as plain data, or refused before the unpickler sees them."""

import gc
import gzip
import pickle
import random
import struct

import pytest

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.readers.decode.plain_pickle import read_plain_pickle
from tests.snapshots import Allocator, snapshot_of

# A dictionary with the key of a snapshot, whose value is still to come
START = b"\x80\x04}\x8c\x0ddevice_traces"


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(ReadError) as caught:
        npuprof_nb.load(path)
    message = str(caught.value)
    assert "\n" not in message
    assert str(path) in message
    assert gc.isenabled()
    return message


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_is_read_as_python_reads_it(tmp_path, protocol):
    numbers = [0, 255, 256, 65536, -1, 2**31, 2**47, 2**64 - 1, 0.5, None, True]
    pool_ids = [(number % 300, number * 7) for number in range(30_000)]  # Some lie across the end of a frame.
    content = {
        "numbers": numbers,
        "pools": pool_ids,
        "texts": ["", "é", "cos\nsystem\nR", *("x" * length for length in range(260))],
    }
    (tmp_path / "a").write_bytes(pickle.dumps(content, protocol))
    assert read_plain_pickle(tmp_path / "a")[0] == content


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("looks_like_a_snapshot", [True, False])
def test_a_global_is_refused_and_never_called(tmp_path, protocol, looks_like_a_snapshot):
    content = MakesAFile(tmp_path / "made")
    if looks_like_a_snapshot:
        content = {"segments": [], "device_traces": [[content]]}
    message = refusal(tmp_path / "a.pickle", pickle.dumps(content, protocol))
    assert "could run code" in message
    assert "_dump_snapshot()" in message
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("value", "told"),
    [
        pytest.param(b"NQ", "could run code", id="persistent id"),
        pytest.param(b"\x82\x01", "could run code", id="extension code"),
        pytest.param(b"\x97", "could run code", id="buffer"),
        pytest.param(b"Nr" + struct.pack("<I", 2**31 - 1), "what no snapshot does", id="memo index"),
        pytest.param(b"Np2000000000\n", "what no snapshot does", id="memo index as text"),
        pytest.param(b"X" + struct.pack("<I", 2**32 - 1), "cut off", id="length of a text"),
        pytest.param(b"\x8e" + struct.pack("<Q", 2**40), "what no snapshot does", id="length of bytes"),
        pytest.param(b"\x95" + struct.pack("<Q", 2**40) + b"N", "make no sense", id="length of a frame"),
        pytest.param(b"})" + b"\x85" * 500_000 + b"Ns", "what no snapshot does", id="deep tuple as a key"),
        pytest.param(b"})\x94" + b"h\x00\x86q\x00" * 99 + b"Ns", "what no snapshot does", id="doubling tuple"),
        pytest.param(b"]" * 200_000 + b"a" * 199_999, "nested far more", id="very deep list"),
        pytest.param(b"]" * 50_000 + b"a" * 49_999, "no sound snapshot", id="deep list"),
        pytest.param(b"h\x07", "make no sense", id="unknown memo"),
    ],
)
def test_what_would_run_or_exhaust_the_machine_is_refused(tmp_path, value, told):
    assert told in refusal(tmp_path / "a.pickle", START + value + b"s" + b"\x8c\x08segments]s.")


def test_an_opcode_across_the_end_of_a_frame_hides_nothing(tmp_path):
    frame = b"\x95" + struct.pack("<Q", 4)
    (tmp_path / "a").write_bytes(b"\x80\x04" + frame + b"\x8c\x0aNNNNQ\x01NNNN.")
    assert read_plain_pickle(tmp_path / "a")[0] == "NNNNQ\x01NNNN"


def test_references_cannot_multiply_the_work(tmp_path):
    card = Allocator()
    card.alloc(8, "a.py(1): f")
    events = snapshot_of(card) | {"device_traces": [card.events * 5000] * 200}
    assert "by reference" in refusal(tmp_path / "events.pickle", pickle.dumps(events))
    segment = card.segments[0] | {"blocks": card.segments[0]["blocks"] * 10_000}
    assert "by reference" in refusal(tmp_path / "blocks.pickle", pickle.dumps([segment] * 10_000))
    card.events[-1]["frames"] = [{"filename": "a" * 10**5, "line": 1, "name": "f" * 10**5}] * 100_000
    assert "far more text" in refusal(tmp_path / "frames.pickle", pickle.dumps(snapshot_of(card)))


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("npuprof_nb.readers.decode.files.ALWAYS_ALLOWED_BYTES", 1 << 20)
    assert "expands to over" in refusal(tmp_path / "a.pickle.gz", gzip.compress(START + b"N" * (4 << 20)))


def sound_pickle():
    card = Allocator(timed=True)
    card.free(card.alloc(1000, "a.py(1): forward"))
    card.alloc(3000, "a.py(2): f")
    card.oom(5000, "a.py(3): f")
    return pickle.dumps(snapshot_of(card))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_is_cut_off_says_so(tmp_path, pack):
    whole = pack(sound_pickle())
    for length in range(len(whole) * 2 // 3, len(whole) - 12, 7):
        assert "cut off" in refusal(tmp_path / "a.pickle", whole[:length])


def test_random_damage_gives_a_profile_or_a_read_error(tmp_path):
    whole, chance, path = sound_pickle(), random.Random(0), tmp_path / "a.pickle"
    for _ in range(30):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            assert len(npuprof_nb.load(path).memory)
        except ReadError:
            continue
