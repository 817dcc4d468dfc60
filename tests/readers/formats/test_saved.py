import io
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from npuprof_nb.model.tables import PUBLIC_TABLES
from npuprof_nb.readers.formats import saved as saved_format
from tests.builders import kernel_file
from tests.received import as_received

ANALYSES = ["hotspots", "modules", "gaps", "efficiency", "peak_memory", "communication", "advise"]
# Path, rank, and the analyses that lack their kernels, modules, shapes or memory there.
REAL = [
    ("ascend/alexnet-text-level1", 0, ""),
    ("ascend/alexnet-text-level0", 1, "efficiency"),
    ("ascend/alexnet-db-level1", 0, ""),
    ("ascend/qwen3-pp2-dp2", 1, "hotspots modules gaps efficiency peak_memory"),
    ("ascend/qwen3-pp2-dp2", 2, "modules"),
    ("kineto/resnet-train-mi300.json.gz", None, "peak_memory"),
    ("kineto/alexnet-forward-a100.json.gz", None, "modules efficiency peak_memory"),
    ("nsys/fsdp-2gpu-h100.sqlite", 1, "modules efficiency peak_memory"),
]


def answer(profile, name):
    try:
        found = getattr(profile, name)
        return found if isinstance(found, pd.DataFrame) else found()
    except MissingDataError:
        return None


def assert_reopens_equal(profile, file, lacking):
    again = npuprof_nb.load(profile.save(file))
    profile = as_received(profile)
    for name in (*PUBLIC_TABLES, *ANALYSES):
        before, after = answer(profile, name), answer(again, name)
        assert (before is None) == (after is None), name
        if name in ANALYSES:
            assert (before is None) == (name in lacking.split()), name
        if before is not None:
            assert_frame_equal(after, before, check_exact=True, obj=name)
    summaries = [each.to_dict() for each in (profile, again)]
    assert [summary["info"].pop("path") for summary in summaries][1] == str(file)
    assert summaries[0] == summaries[1]
    assert (again.notes, again.info.metadata) == (profile.notes, profile.info.metadata)


@pytest.mark.parametrize(
    ("name", "steps", "lacking"),
    [("transformer", None, ""), ("transformer", 7, ""), ("transformer-l0", None, "modules efficiency peak_memory")],
)
def test_a_sample_and_a_selection_reopen_equal(tmp_path, name, steps, lacking):
    profile = npuprof_nb.sample(name)
    assert_reopens_equal(profile.select(steps=steps) if steps else profile, tmp_path / "p.npuprof", lacking)


@pytest.mark.parametrize(("name", "rank", "lacking"), REAL)
def test_real_profiles_reopen_equal(real_profile, tmp_path, name, rank, lacking):
    assert_reopens_equal(real_profile(name, rank), tmp_path / "p.npuprof", lacking)


@pytest.mark.parametrize("name", ["alexnet-text-level1/rank0_ascend_pt", "mlp-cann9"])
def test_it_is_a_tenth_of_a_text_profile(real, tmp_path, name):
    folder = next((real / "ascend" / name).rglob("ASCEND_PROFILER_OUTPUT"))
    text = sum(file.stat().st_size for file in folder.iterdir() if file.suffix != ".db")
    assert npuprof_nb.load(folder).save(tmp_path / "p.npuprof").stat().st_size <= text / 10


@pytest.fixture
def saved(tmp_path):
    return npuprof_nb.sample().save(tmp_path / "p.npuprof")


def test_a_later_version_is_refused(saved):
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr("npuprof.json", json.dumps({"format_version": 2, "anything": "else"}))
    with pytest.raises(ReadError, match=r"format version 2.*Upgrade"):
        npuprof_nb.load(saved)


@pytest.mark.parametrize("damage", [lambda data: data[:5000], lambda data: data[:900] + b"x" * 9 + data[909:]])
def test_damage_is_named(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ReadError, match="damaged or cut off"):
        _ = npuprof_nb.load(saved).kernels


@pytest.fixture
def small(tmp_path):
    """A saved file with one kernel, and with a memory_record.csv that was empty."""
    output = kernel_file(tmp_path / "run/ASCEND_PROFILER_OUTPUT/kernel_details.csv", [(1, "Add", 0, 5)]).parent
    (output / "memory_record.csv").write_text("")
    return npuprof_nb.load(tmp_path / "run").save(tmp_path / "small.npuprof")


def test_a_damaged_table_is_saved_as_damaged_and_the_others_whole(small):
    again = npuprof_nb.load(small)
    assert again.kernels["duration_us"].tolist() == [5]
    assert "file_damaged" in [note.code for note in again.notes]
    with pytest.raises(ReadError, match=r"file of memory records is damaged\. Ask the sender"):
        _ = again.memory


def with_table(saved, name, table, **options):
    """The saved file, with other content for one table."""
    with zipfile.ZipFile(saved) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    manifest = json.loads(members["npuprof.json"])
    members["npuprof.json"] = json.dumps(manifest | {"tables": [*manifest["tables"], name]})
    parquet.write_table(table, content := io.BytesIO(), compression="zstd", store_schema=False, **options)
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in (members | {f"{name}.parquet": content.getvalue()}).items():
            archive.writestr(member, data)
    return saved


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, "int32"), [text])


@pytest.mark.parametrize(
    "column",
    [lambda: np.zeros(2_000_000), lambda: repeated("x" * 100_000, 100_000), lambda: ["x" * 12_000_000]],
    ids=["many rows", "a text repeated", "one long text"],
)
def test_a_table_that_expands_too_far_is_refused_before_it_is_decoded(small, monkeypatch, column):
    monkeypatch.setattr(saved_format, "ALWAYS_ALLOWED_TABLE_BYTES", 10_000_000)
    monkeypatch.setattr(saved_format, "MAX_TABLE_EXPANSION", 100)
    monkeypatch.delattr(saved_format, "to_frame")
    with pytest.raises(ReadError, match="table kernels expands to over 100 times"):
        npuprof_nb.load(with_table(small, "kernels", pa.table({"name": column()})))


def test_long_call_stacks_that_repeat_are_no_expansion(small):
    """Spelt out they would take 10 GB, but the events hold each stack once."""
    profile = npuprof_nb.load(with_table(small, "events", pa.table({"call_stack": repeated("x" * 100_000, 100_000)})))
    assert profile.events["call_stack"].cat.codes.tolist() == [0] * 100_000


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"size_bytes": ["many"]}, {}),
        ({"name": [[1, 2]]}, {}),
        ({"name": ["a"]}, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    ],
)
def test_a_table_of_foreign_columns_spoils_only_itself(small, columns, options):
    profile = npuprof_nb.load(with_table(small, "operator_memory", pa.table(columns), **options))
    assert len(profile.kernels) == 1
    with pytest.raises(ReadError, match="damaged"):
        _ = profile.operator_memory


def test_a_failed_save_keeps_the_earlier_file(saved, monkeypatch):
    before = saved.read_bytes()

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pyarrow.parquet.write_table", full)
    with pytest.raises(npuprof_nb.WriteError, match="No space left"):
        npuprof_nb.sample("transformer-l0").save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [before]


def test_it_opens_under_any_name_and_survives_being_overwritten(saved):
    profile = npuprof_nb.load(shutil.copy(saved, saved.with_name("mailed.zip")))
    npuprof_nb.sample("transformer-l0").save(saved).replace(saved.with_name("mailed.zip"))
    assert len(profile.modules()) > 1


def test_exports_beside_a_capture_do_not_get_in_its_way(sample_copy):
    profile = npuprof_nb.load(sample_copy)
    profile.save(sample_copy.parent / "p.npuprof")
    profile.to_perfetto(sample_copy.parent / "p.json")
    assert npuprof_nb.load(sample_copy.parent).info.format == "ascend-text"
    with pytest.raises(npuprof_nb.OptionError, match=r"must end in \.npuprof"):
        profile.save(sample_copy / "kernel_details.csv")
