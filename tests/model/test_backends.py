from tests.analysis.scenes import Scene


def starved(backend):
    """A device that waits 4 ms for a data loader, between two short kernels."""
    scene = Scene(backend=backend, steps=1).run("Exp")
    return scene.pause("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 4000, "range").profile()


def test_an_unknown_backend_gets_the_general_rules_and_a_note():
    unknown, known = starved("xpu"), starved("cuda")
    assert unknown.advise()["rule"].tolist() == known.advise()["rule"].tolist() == ["data_loading"]
    assert [note for note in known.notes if note.code == "unknown_backend"] == []
    (note,) = (note for note in unknown.notes if note.code == "unknown_backend")
    assert "xpu" in note
