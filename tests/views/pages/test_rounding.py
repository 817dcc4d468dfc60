"""Pages show the digits that matter."""

import pytest

from npuprof_nb.views import wording


@pytest.mark.parametrize(
    ("us", "shown"),
    [(230_903.72, "230,903.7"), (1.04, "1.0"), (0.999, "1.0"), (0.456, "0.46"), (0.004, "0.004"), (1e-9, "0.0")],
)
def test_a_time_has_one_decimal_unless_that_would_hide_it(us, shown):
    assert wording.microseconds(us) == shown
