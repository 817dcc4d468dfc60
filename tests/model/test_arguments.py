import numpy as np
import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb.model.arguments import shown, switch, whole_numbers
from npuprof_nb.model.options import CaptureOptions

TABLE = pd.DataFrame({"a": range(100)})
WRONG = [-7, 10**5000, [TABLE, TABLE], ["x"] * 999, b"ab", TABLE, np.array(5), np.zeros((9, 9)), "z\n" * 3000]


def test_a_value_is_shown_as_written_or_by_its_type():
    values = ["L9", None, 2.5, [1, "a"], TABLE, [TABLE], list(range(5)), 10**5000]
    assert [shown(value) for value in values] == [
        *("'L9'", "None", "2.5", "[1, 'a']"),
        *("a DataFrame", "a list", "a list", "an int"),
    ]
    assert shown("x" * 999) == "'" + "x" * 59 + "..."


def test_what_stands_for_a_switch_or_for_numbers_is_taken():
    assert [switch("redact", value) for value in (True, None, 0, 1, np.True_)] == [True, False, False, True, True]
    assert whole_numbers("steps", np.array([3, 1, 3]), 0) == [1, 3]
    with pytest.raises(npuprof_nb.OptionError, match="True or False, not 'no'"):
        switch("redact", "no")


@pytest.fixture(scope="module")
def profile():
    return npuprof_nb.sample()


CALLS = {
    "attach": lambda profile, value: npuprof_nb.attach(value),
    "load_cluster": lambda profile, value: npuprof_nb.load_cluster(value),
    "executor": lambda profile, value: npuprof_nb.load_cluster(".", value),
    "sample": lambda profile, value: npuprof_nb.sample(value),
    "schedule": lambda profile, value: npuprof_nb.Schedule(active=value),
    "ranks": lambda profile, value: CaptureOptions(ranks=value),
    "dir": lambda profile, value: CaptureOptions(dir=value),
    "shapes": lambda profile, value: CaptureOptions(shapes=value),
    "ax": lambda profile, value: profile.plot.breakdown(ax=value),
    "by": lambda profile, value: profile.communication(value),
    "report": lambda profile, value: profile.report(value),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_wrong_argument_gets_one_short_line(profile, name):
    for value in [*WRONG, profile]:
        with pytest.raises(npuprof_nb.OptionError) as refusal:
            CALLS[name](profile, value)
        [line] = str(refusal.value).splitlines()
        assert len(line) < 200
