import numpy as np
import pytest

from npuprof_nb.analysis.replay.solver import Solver


def plainly(lane, time, source, target, work, lag):
    reached = np.zeros(len(lane))
    for point in np.argsort(time):
        if point and lane[point] == lane[point - 1]:
            reached[point] = reached[point - 1] + work[point]
        for edge in np.flatnonzero(target == point):
            reached[point] = max(reached[point], reached[source[edge]] + lag[edge])
    return reached


@pytest.mark.parametrize("seed", range(20))
def test_the_times_are_those_of_going_through_the_points_one_by_one(seed):
    random = np.random.default_rng(seed)
    lane, time = np.sort(random.integers(0, 5, 120)), random.permutation(120)
    time = time[np.lexsort((time, lane))]
    one, other = random.integers(0, 120, (2, 90))
    one, other = one[lane[one] != lane[other]], other[lane[one] != lane[other]]
    source, target = np.where(time[one] < time[other], [one, other], [other, one])
    work, lag = random.uniform(0, 10, 120), random.uniform(0, 30, len(source))

    solved = Solver(lane, time, source, target).times(np.cumsum(work), lag, np.arange(120))

    assert solved == pytest.approx(plainly(lane, time, source, target, work, lag))


def test_of_two_edges_in_a_circle_the_one_against_the_recorded_order_is_ignored():
    lane, time = np.array([0, 0, 1, 1]), np.array([0, 5, 0, 9])
    solver = Solver(lane, time, source=np.array([1, 3]), target=np.array([3, 1]))
    assert solver.times(np.cumsum([0.0, 5, 0, 0]), np.array([4.0, 100]), np.arange(4)).tolist() == [0, 5, 0, 9]
