import numpy as np
import pytest

from npuprof_nb.analysis.replay.host import Occupancy


@pytest.mark.parametrize("count", [0, 1, 8, 30])
def test_further_instants_continue_the_event_before_them(count):
    random = np.random.default_rng(count)
    instants = np.sort(random.choice(np.arange(5, 45), count, replace=False))
    event_from = dict(zip(instants.tolist(), range(100, 100 + count), strict=True))
    further = np.unique(random.integers(0, 50, 20))

    cut = Occupancy(instants, np.arange(100, 100 + count)).cut_at(further)

    assert cut.instants.tolist() == sorted({*event_from, *further.tolist()})
    latest = [max((each for each in event_from if each <= instant), default=None) for instant in cut.instants]
    assert cut.event.tolist() == [event_from.get(each, -1) for each in latest]
