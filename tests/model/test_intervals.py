import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npuprof_nb.model import intervals


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), max_size=12))
def test_the_order_by_start_and_the_turns(pairs):
    start, length = (np.array([pair[side] for pair in pairs], "int64") for side in (0, 1))
    assert intervals.by_start(start, length).tolist() == sorted(range(len(pairs)), key=lambda n: (start[n], -length[n]))
    assert intervals.turns(start).tolist() == [start[:n].tolist().count(start[n]) for n in range(len(pairs))]
