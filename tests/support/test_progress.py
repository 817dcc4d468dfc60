"""A bar is drawn for a person, and never into a log or a notebook that runs unattended."""

import io
import sys

import pytest

from npuprof_nb.support.progress import progress_bar
from tests.kernel import started

# A bar that has been running for a minute.
SLOW_WORK = """
with progress_bar("Reading ranks", total=2) as bar:
    if not bar.disable:
        bar.start_t = bar.last_print_t = bar.start_t - 60
    bar.update(1)
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "is_drawn"), [(io.StringIO(), False), (Terminal(), True)], ids=["file", "terminal"])
def test_on_stderr(monkeypatch, stream, is_drawn):
    monkeypatch.setattr(sys, "stderr", stream)
    exec(SLOW_WORK, {"progress_bar": progress_bar})
    assert ("Reading ranks" in stream.getvalue()) == is_drawn


def test_in_a_kernel(tmp_path):
    with started(tmp_path, first_cell="from npuprof_nb.support.progress import progress_bar") as kernel:
        assert kernel.run(SLOW_WORK, attended=False).stderr == ""
        assert "Reading ranks" in kernel.run(SLOW_WORK).stderr
