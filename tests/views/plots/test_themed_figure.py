import pickle

import pytest
from IPython import display
from matplotlib import pyplot, style

from npuprof_nb.views.plots import canvas, themed_figure


@pytest.fixture
def published(monkeypatch):
    outputs = []
    monkeypatch.setattr(display, "publish_display_data", outputs.append)
    yield outputs
    pyplot.close("all")


@pytest.mark.parametrize(
    ("backend", "look", "styles"), [("inline", "default", 1), ("inline", "dark_background", 0), ("agg", "default", 0)]
)
def test_only_a_light_inline_figure_sends_the_style(published, monkeypatch, backend, look, styles):
    monkeypatch.setattr(themed_figure, "get_backend", lambda: backend)
    with style.context(look):
        figure = canvas.prepare(None, height=2).figure
    copy = pickle.loads(pickle.dumps(figure))
    assert copy._repr_mimebundle_(include=None, exclude=None) is None
    assert len(published) == styles
    assert repr(copy) == "<Figure size 800x200 with 1 Axes>"
