import pickle
import shutil
from pathlib import Path

import matplotlib
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

from npuprof_nb.api import drawings
from npuprof_nb.model.language import speaking
from npuprof_nb.views.plots import canvas, fonts
from npuprof_nb.views.plots.painter import Painter
from tests.languages import english_in
from tests.samples import shared_sample
from tests.views.plots.every_plot import every_plot, texts_of

# It comes with matplotlib, and stands in for a Chinese font where nothing is rendered.
FONT = "DejaVu Serif"


@pytest.fixture(scope="module")
def plots(tmp_path_factory):
    return every_plot(tmp_path_factory.mktemp("plots"))


def drawn(plot):
    return texts_of(plot(ax=Figure().subplots()))


def test_every_plot_is_in_chinese_with_a_font_for_each_text(plots, monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    monkeypatch.setattr(fonts, "cjk_font", lambda: FONT)
    for plot in plots:
        texts = drawn(plot)
        chinese = [text for text in texts if not text.get_text().isascii()]
        assert len(chinese) >= 2, plot
        assert all(FONT in text.get_fontfamily() for text in chinese), plot
        assert english_in("\n".join(text.get_text() for text in texts)) == []


def test_without_a_font_every_plot_is_the_english_one(plots, monkeypatch):
    monkeypatch.setattr(fonts, "cjk_font", lambda: None)
    for plot in plots:
        english = [text.get_text() for text in drawn(plot)]
        with speaking("zh"):
            assert [text.get_text() for text in drawn(plot)] == english


def test_a_picture_in_english_is_described_in_chinese(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    monkeypatch.setattr(fonts, "cjk_font", lambda: None)
    assert canvas.pictures(shared_sample("transformer-l0").plot.steps)[0].description == "各 step 的耗时构成"


def test_a_worker_is_told_the_language():
    class Worker:
        def submit(self, *task):
            self.task = pickle.dumps(task)

    worker = Worker()
    with speaking("zh"):
        Painter(worker).begin([drawings.hotspots(shared_sample("transformer-l0")._results, top=1)])
    draw, *arguments = pickle.loads(worker.task)
    assert draw(*arguments)[0].description.startswith("热点及其占计算时间的比例")


def test_a_font_that_is_newer_than_matplotlibs_list_is_found(tmp_path, monkeypatch):
    new = shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSerif.ttf"), tmp_path)
    (tmp_path / "broken.ttf").write_text("no font")
    removed = font_manager.FontEntry(fname=str(tmp_path / "removed.ttf"), name="Removed")
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [removed])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(new), str(tmp_path / "broken.ttf")])
    monkeypatch.setattr(fonts, "_CJK_FONTS", ("Removed", FONT))
    monkeypatch.setattr(fonts, "_add_newer_fonts", fonts._add_newer_fonts.__wrapped__)
    assert fonts.cjk_font() == FONT
