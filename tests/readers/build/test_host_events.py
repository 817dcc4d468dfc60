import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npuprof_nb.model.intervals import containers


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 30), st.integers(0, 30)), max_size=40))
def test_containers_agree_with_a_search_of_all_pairs(rows):
    spans = [(thread, start, start + length) for thread, start, length in rows]
    expected = []
    for number, (thread, start, end) in enumerate(spans):
        around = [
            (other_start, -other_end, other)
            for other, (other_thread, other_start, other_end) in enumerate(spans)
            if other_thread == thread and other_end >= end and (other_start, -other_end, other) < (start, -end, number)
        ]
        expected.append(max(around)[2] if around else -1)
    thread, start, end = np.array(spans, dtype="int64").reshape(-1, 3).T
    assert containers(np.zeros_like(thread), thread, start, end).tolist() == expected
