"""Real files, damaged at random. The figures must then be right, doubted, or refused with an error of the kit."""

import gzip
import os
import random
import shutil

import pytest

import npuprof_nb

# For a longer hunt, raise it in the environment.
SEEDS = int(os.environ.get("NPUPROF_DAMAGE_SEEDS", 4))
FILES = ["kernel_details.csv", "step_trace_time.csv", "op_statistic.csv", "trace_view.json"]


def cut_anywhere(content, chance):
    return content[: chance.randrange(len(content))]


def cut_at_a_line(content, chance):
    return content[: content.find(b"\n", chance.randrange(len(content))) + 1]


def _stretch(content, chance):
    """The start and end of some whole lines, or in a file of one line, of some whole events."""
    separator = b"\n" if content.count(b"\n") > 1 else b'{"ph"'
    start = content.find(separator, chance.randrange(len(content) * 3 // 4))
    return start, max(start, content.find(separator, start + 1 + chance.randrange(len(content) // 4)))


def lose_a_stretch(content, chance):
    start, end = _stretch(content, chance)
    return content[:start] + content[end:]


def repeat_a_stretch(content, chance):
    start, end = _stretch(content, chance)
    return content[:end] + content[start:]


def zero_a_block(content, chance):
    start = chance.randrange(len(content))
    return content[:start] + bytes(len(content[start : start + 512])) + content[start + 512 :]


def garble_some_bytes(content, chance):
    garbled = bytearray(content)
    for _ in range(4):
        garbled[chance.randrange(len(content))] = chance.choice(b'\xff\x00",{}-e\n')
    return bytes(garbled)


DAMAGES = [cut_anywhere, cut_at_a_line, lose_a_stretch, repeat_a_stretch, zero_a_block, garble_some_bytes]


def assert_right_doubted_or_refused(path, computing_us, step_us):
    try:
        summary = npuprof_nb.load(path).to_dict()
    except npuprof_nb.NpuprofError:
        return
    if summary["confidence"] == "sure":
        assert summary["split"]["computing_us"] == pytest.approx(computing_us, rel=0.05)
        assert summary["split"]["step_us"] == pytest.approx(step_us, rel=0.05)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_an_ascend_capture(real, tmp_path, seed):
    chance = random.Random(seed)
    folder = shutil.copytree(real / "ascend/mlp-cann9", tmp_path / "run", copy_function=shutil.copyfile)
    [file] = folder.rglob(FILES[seed % len(FILES)])
    file.write_bytes(chance.choice(DAMAGES)(file.read_bytes(), chance))
    # Its 35 kernels take 174.32 us, and its five ProfilerStep ranges span 11,143 us.
    assert_right_doubted_or_refused(folder, 174.32 / 5, 11_143 / 5)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_kineto_trace(real, tmp_path, seed):
    chance = random.Random(seed)
    content = gzip.decompress((real / "kineto/bert-h100.json.gz").read_bytes())
    path = tmp_path / "trace.json"
    path.write_bytes(chance.choice(DAMAGES)(content, chance))
    # Its 60 kernels take 307.197 us, in one ProfilerStep range of 4,426 us.
    assert_right_doubted_or_refused(path, 307.197, 4426)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_an_ascend_database(real, tmp_path, seed):
    chance = random.Random(seed)
    source = next((real / "ascend/alexnet-db-level1").glob("rank0*"))
    folder = shutil.copytree(source, tmp_path / "run", copy_function=shutil.copyfile)
    file = chance.choice(sorted(folder.rglob("*.db")))
    file.write_bytes(chance.choice([cut_anywhere, zero_a_block, garble_some_bytes])(file.read_bytes(), chance))
    # Its compute kernels take 8,903.431 us, in one ProfilerStep range of 151,889 us.
    assert_right_doubted_or_refused(folder, 8903.431, 151_889)
