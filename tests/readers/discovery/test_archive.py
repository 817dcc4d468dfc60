import gc
import io
import os
import shutil
import tarfile
import tempfile
import zipfile

import pytest

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.readers.decode import files


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def pack(folder, format):
    return folder.with_name("sent") / shutil.make_archive(folder.with_name("sent"), format, folder.parent, folder.name)


@pytest.mark.parametrize("format", ["zip", "gztar", "tar", "xztar"])
def test_an_archive_reads_as_its_folder_and_leaves_nothing(sample_copy, scratch, format):
    archive = pack(sample_copy, format)
    profile = npuprof_nb.load(archive)
    assert (repr(profile), profile.info.path) == (repr(npuprof_nb.load(sample_copy)), archive)
    assert len(profile.launches) == 420
    assert list(scratch.iterdir()) != []
    del profile
    gc.collect()
    assert list(scratch.iterdir()) == []


def test_one_renamed_file_with_a_macs_extras(sample_copy, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(sample_copy / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", "数据\\run 1.csv")
        archive.writestr("__MACOSX/._run 1.csv", b"\0\5")
    assert len(npuprof_nb.load(tmp_path / "a.zip").kernels) == 420


def test_ranks_that_are_hard_links(sample_copy, tmp_path):
    (tmp_path / "job").mkdir()
    first = sample_copy.rename(tmp_path / "job" / "a_ascend_pt")
    second = shutil.copytree(first, first.with_name("b_ascend_pt"), copy_function=os.link)
    (second / "profiler_info_0.json").rename(second / "profiler_info_1.json")
    archive = pack(tmp_path / "job", "gztar")
    with pytest.raises(ReadError, match=r"(?s)holds 2 ranks.*sent\.tar\.gz/job/b_ascend_pt"):
        npuprof_nb.load(archive)
    assert len(npuprof_nb.load(archive, rank=1).kernels) == 420


@pytest.mark.parametrize("name", ["../outside.csv", "a/../../outside.csv", "..\\outside.csv", "{tmp}/outside.csv"])
def test_members_cannot_escape(tmp_path, scratch, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(tmp=tmp_path), "x")
    with pytest.raises(ReadError, match="points outside"):
        npuprof_nb.load(tmp_path / "a.zip")
    assert not list(tmp_path.rglob("outside.csv"))


def test_symbolic_links_are_not_followed(sample_copy, tmp_path):
    link, file = tarfile.TarInfo("way"), tarfile.TarInfo("way/outside.txt")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(file, io.BytesIO())
        archive.add(sample_copy, "capture")
    assert "left out 'way'" in npuprof_nb.load(tmp_path / "a.tar").notes[0]
    assert not (tmp_path / "outside.txt").exists()


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_damage_and_expansion_are_refused(sample_copy, monkeypatch, format):
    archive = pack(sample_copy, format)
    archive.write_bytes(archive.read_bytes()[:30_000])
    with pytest.raises(ReadError, match="cut off"):
        npuprof_nb.load(archive)
    monkeypatch.setattr(files, "ALWAYS_ALLOWED_BYTES", 1000)
    shutil.rmtree(sample_copy / "ASCEND_PROFILER_OUTPUT")
    (sample_copy / "zeros.csv").write_bytes(bytes(20_000_000))
    with pytest.raises(ReadError, match="expands to over"):
        npuprof_nb.load(pack(sample_copy, format))
