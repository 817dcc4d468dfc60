import threading
import time
from functools import partial

import pytest

from npuprof_nb import OptionError
from npuprof_nb.support import threads, workers
from npuprof_nb.support.threads import MANY_ROWS, in_threads, together


@pytest.fixture(autouse=True)
def a_host_of_100_cores(monkeypatch):
    monkeypatch.setattr(workers, "_allowed_cores", lambda: 100)
    monkeypatch.delenv("NPUPROF_CORES", raising=False)


@pytest.mark.parametrize(("cap", "expected"), [("", 16), ("1", 1), (" 40 ", 40), ("500", 100)])
def test_the_cores_are_the_hosts_up_to_the_cap(monkeypatch, cap, expected):
    monkeypatch.setenv("NPUPROF_CORES", cap)
    assert workers.cores() == expected


@pytest.mark.parametrize("cap", ["0", "-2", "all", "1.5"])
def test_a_cap_that_is_no_count_is_refused(monkeypatch, cap):
    monkeypatch.setenv("NPUPROF_CORES", cap)
    with pytest.raises(OptionError, match="NPUPROF_CORES must be a whole number"):
        workers.cores()


@pytest.mark.parametrize("cap", [1, 3])
def test_nested_work_keeps_its_order_and_the_cap(monkeypatch, cap):
    monkeypatch.setenv("NPUPROF_CORES", str(cap))
    at_work, counts = set(), []

    def square(number):
        at_work.add(number)
        counts.append(len(at_work))
        time.sleep(0.002)
        at_work.remove(number)
        return number**2

    def squares(first):
        return list(in_threads(square, range(first, first + 10)))

    found = together([partial(squares, first) for first in range(0, 40, 10)], MANY_ROWS)
    assert found == [[number**2 for number in range(first, first + 10)] for first in range(0, 40, 10)]
    assert max(counts) <= cap


def test_work_goes_on_where_all_places_are_held_by_threads_that_wait_for_it(monkeypatch):
    monkeypatch.setenv("NPUPROF_CORES", "2")
    monkeypatch.setattr(threads, "_LONGEST_WAIT_S", 0.01)
    monkeypatch.setattr(threads, "_places", lambda count: threading.Semaphore(0))
    assert list(in_threads(abs, [-1, -2, -3])) == [1, 2, 3]


def test_an_error_in_a_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        together([lambda: 1, lambda: 1 / 0], MANY_ROWS)
