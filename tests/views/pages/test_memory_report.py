import re

import npuprof_nb
from npuprof_nb.api import notebook
from tests.snapshots import Allocator, write_snapshot


def test_a_real_snapshots_report_names_the_leak_and_no_folder(real, tmp_path):
    profile = npuprof_nb.load(real / "snapshots/expandable.pickle")
    page = profile.report(tmp_path / "r.html", redact=True).read_text(encoding="utf-8")
    assert page.count("data:image/png") == 3
    text = re.sub(r'base64,[^"]*', "", page)
    assert "40.0 MiB a step leak at .../memory_leaks_demo.py(12)" in text
    for words in ("Findings", "by role", "by line", "2 expandable segments", "How it was captured"):
        assert words in text
    assert not re.search("home|projects|snapshots", text)


def test_the_notebook_of_a_snapshot_has_the_sections_that_can_run(real, tmp_path):
    def on_memory(path):
        profile = npuprof_nb.load(path)
        titles = [section.title for section in notebook._SECTIONS if notebook._has_data(profile, section)]
        return [title for title in titles if title != "Findings"]

    assert on_memory(real / "snapshots/expandable.pickle") == ["Memory", "Memory by line", "Leaks", "Segments"]
    card = Allocator()
    card.alloc(512)
    card.forget()
    assert on_memory(write_snapshot(tmp_path / "a.pickle", card)) == ["Segments"]
