"""The chips' peaks, by name and by what a profile tells of its chip."""

import json

import pytest

import npuprof_nb
from npuprof_nb.model.chips import chip_named
from tests.analysis.scenes import Scene
from tests.builders import kernel_file

GB_PER_TIB = 2**40 / 1e9


def peak(profile):
    return profile._results.analyses().peak()


@pytest.mark.parametrize(
    ("names", "tflops", "tib_s"),
    [
        ("910A", 262.1, None),
        ("910B1 910_9391 910_9392", 363.7, None),
        ("910B2 910B2C 910_9381 910_9382", 353.9, 1.6),
        ("910B3 910_9372", 294.9, 1.6),
        ("910B4 910B4-1 910_9361 910_9362", 245.8, None),
        ("950PR_9579 950DT_9572", 378.5, 1.4),
        ("950PR_9589", 432.5, None),
        ("950PR_9599", 530.8, None),
        ("310P3", 69.5, None),
    ],
)
def test_every_chip_is_known_by_each_of_its_names(names, tflops, tib_s):
    for name in names.split():
        chip = chip_named(f"Ascend{name}")
        assert (round(chip.tflops, 1), chip.gb_s) == (tflops, tib_s and pytest.approx(tib_s * GB_PER_TIB))


@pytest.mark.parametrize(("reserved_gib", "tib_s"), [(40, 1.6), (20, None), (None, None)])
def test_a_910b4_that_holds_more_than_32_gb_has_the_faster_memory(reserved_gib, tib_s):
    scene = Scene(device="Ascend910B4").run("Add")
    if reserved_gib:
        size = reserved_gib * 2**30
        scene.add(memory=[{"time_ns": 0, "component": "PTA", "allocated_bytes": size, "reserved_bytes": size}])
    assert peak(scene.profile()).gb_s == (tib_s and pytest.approx(tib_s * GB_PER_TIB))


@pytest.mark.parametrize(
    ("content", "tflops"),
    [
        (json.dumps({"DeviceInfo": [{"ai_core_num": 20, "aic_frequency": "1650"}]}), 270.336),
        (json.dumps({"DeviceInfo": [{"ai_core_num": 0, "aic_frequency": "1650"}]}), None),
        (json.dumps({"DeviceInfo": [{"ai_core_num": 20, "aic_frequency": ""}]}), None),
        (json.dumps({"DeviceInfo": [7]}), None),
        ("junk", None),
    ],
)
def test_the_raw_data_names_the_cores_and_the_clock(tmp_path, content, tflops):
    capture = tmp_path / "host_1_2_ascend_pt"
    kernel_file(capture / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", [(1, "MatMul", 0, 10)])
    device = capture / "PROF_000001_1_A/device_3"
    device.mkdir(parents=True)
    (device / "info.json.3").write_text(content)
    (device / "info.json.3.done").write_text("filesize:1")
    assert peak(npuprof_nb.load(capture)).tflops == (tflops and pytest.approx(tflops))


@pytest.mark.parametrize(("vector_cores", "tflops"), [(40, 294.912), (48, None)])
def test_the_widest_kernels_give_the_peak_only_where_both_kinds_of_core_agree(vector_cores, tflops):
    scene = Scene().run("MatMulV2", aic_total_cycles=20 * 1800 * 90.0, aicore_time_us=90.0)
    scene.run("Add", aiv_total_cycles=vector_cores * 1800 * 90.0, aiv_time_us=90.0)
    assert peak(scene.profile()).tflops == (tflops and pytest.approx(tflops))


def test_a_real_database_gives_the_peak_and_so_the_chip(real):
    found = peak(npuprof_nb.load(real / "ascend/alexnet-db-level1", 0))
    assert (found.tflops, found.gb_s) == pytest.approx((353.9, 1.6 * GB_PER_TIB), abs=0.05)
