import json
import zipfile

import pytest

import npuprof_nb
from npuprof_nb import OptionError, ReadError
from npuprof_nb.cli import main
from tests.builders import span

# Kernel names in UTF-8 whose bytes are also valid GB18030, and look likelier as that.
UNLIKELY_UTF_8 = ["<A¡>", "§§§§", "±°÷"]


def table(name, rows=3):
    """A kernel table whose last row has this name."""
    lines = [f"Add_{row},{10 * row},2" for row in range(rows - 1)]
    return "\r\n".join(["Name,Start Time(us),Duration(us)", *lines, f"{name},{10 * rows},5", ""])


def saved(folder, data, name="kernel_details.csv"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(data)
    return folder / name


def last_name(profile):
    return profile.kernels["name"].iloc[-1]


def on_encoding(result):
    return {note.code: str(note) for note in result.notes if note.code.startswith("encoding")}


@pytest.mark.parametrize("rows", [1, 6000], ids=["short", "ASCII for over 64 KB"])
@pytest.mark.parametrize(
    ("name", "written", "read"),
    [
        ("自定义算子", "gbk", "gb18030"),
        ("算子", "gbk", "gb18030"),
        ("算子", "utf-16", "utf-16"),
        ("Add", "utf-16-le", "utf-16-le"),
        ("Add", "utf-16-be", "utf-16-be"),
        ("Prüfung €", "cp1252", "cp1252"),
        ("a\x81!", "latin-1", "iso8859-1"),
    ],
)
def test_any_encoding_but_utf_8_is_named(tmp_path, rows, name, written, read):
    profile = npuprof_nb.load(saved(tmp_path, table(name, rows).encode(written)))
    assert (last_name(profile), len(profile.kernels)) == (name, rows)
    assert f"kernel_details.csv is not UTF-8, and was read as {read}." in on_encoding(profile)["encoding_guessed"]


@pytest.mark.parametrize("name", ["Add", "算子", *UNLIKELY_UTF_8])
@pytest.mark.parametrize("written", ["utf-8", "utf-8-sig"])
def test_utf_8_wins_wherever_it_fits(tmp_path, name, written):
    profile = npuprof_nb.load(saved(tmp_path, table(name).encode(written)))
    assert (last_name(profile), on_encoding(profile)) == (name, {})


@pytest.mark.parametrize(("name", "encoding"), [("a–b", "cp1252"), ("畳み込み", "shift_jis"), ("Свёртка", "cp1251")])
def test_a_given_encoding_overrules(tmp_path, name, encoding):
    file = saved(tmp_path / "run", table(name).encode(encoding))
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.write(file, file.name)
    for path in (file, file.parent, tmp_path / "run.zip"):
        profile = npuprof_nb.load(path, encoding=encoding)
        assert last_name(profile) == name
        assert on_encoding(profile) == {"encoding_given": f"kernel_details.csv was read as {encoding}, as asked."}
    assert npuprof_nb.read_kernel_details(file, encoding=encoding)["name"].iloc[-1] == name


def test_the_commands_take_an_encoding(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = str(saved(tmp_path / "rank0", table("Свёртка").encode("cp1251")))
    for words in (["summary", file], ["diff", file, file, "--json"]):
        assert main([*words, "--encoding", "cp1251"]) == 0
        printed = capsys.readouterr().out
        assert "Свёртка" in printed or json.dumps("Свёртка") in printed
    assert main(["report", file, "--encoding", "cp1251"]) == 0
    assert "Свёртка" in (tmp_path / "npuprof_report.html").read_text(encoding="utf-8")


def test_each_rank_of_a_job_is_read_in_the_given_encoding(tmp_path):
    for rank in (0, 1):
        saved(tmp_path / f"rank{rank}", table("Свёртка").encode("cp1251"))
    cluster = npuprof_nb.load_cluster(tmp_path, encoding="cp1251")
    assert list(on_encoding(cluster)) == ["encoding_given"]
    assert last_name(cluster[1]) == "Свёртка"


@pytest.mark.parametrize("encoding", ["gbk2", "", "base64", "idna", 8])
def test_what_is_no_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(OptionError, match="must name a text encoding"):
        npuprof_nb.load(saved(tmp_path, table("Add").encode()), encoding=encoding)


def test_a_wrong_encoding_is_blamed(tmp_path):
    file = saved(tmp_path, table("算子").encode("gbk"))
    with pytest.raises(ReadError, match="is not valid utf-8 text"):
        npuprof_nb.load(file, encoding="utf8").hotspots()
    with pytest.raises(ReadError, match="is not a profile when read as utf-16"):
        npuprof_nb.load(file, encoding="utf-16")


@pytest.mark.parametrize("named", ["the file", "its folder"])
def test_the_remedy_for_a_wrong_encoding_is_another(tmp_path, named):
    file = saved(tmp_path, table("Add").encode("utf-16"))
    with pytest.raises(ReadError, match="Give its true encoding"):
        npuprof_nb.load(file if named == "the file" else tmp_path, encoding="utf-8").hotspots()


def test_a_diff_names_the_side_whose_encoding_was_guessed_and_can_be_told_it(tmp_path):
    western = saved(tmp_path / "western", table("año").encode("cp1252"))
    plain = saved(tmp_path / "plain", table("año").encode())
    assert on_encoding(npuprof_nb.diff(plain, western))["encoding_guessed"].startswith("In the baseline: ")
    told = npuprof_nb.diff(western, western, encoding="cp1252")
    assert (on_encoding(told), sorted(told.operators["name"])[-1]) == ({}, "año")


def test_utf_16_that_is_cut_within_a_character_is_refused(tmp_path):
    with pytest.raises(ReadError, match="damaged or cut off"):
        npuprof_nb.load(saved(tmp_path, table("算子").encode("utf-16")[:-1])).hotspots()


@pytest.mark.parametrize("written", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_json_follows_its_byte_order_mark_whatever_is_given(tmp_path, written):
    trace = json.dumps({"schemaVersion": 1, "traceEvents": [span("kernel", "算子", 0, 5)]}, ensure_ascii=False)
    assert last_name(npuprof_nb.load(saved(tmp_path, trace.encode(written), "t.json"), encoding="cp1252")) == "算子"
