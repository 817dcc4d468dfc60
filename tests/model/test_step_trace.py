import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.tables import conform
from tests.builders import kernel_file

SPLIT = ["computing_us", "communication_us", "exposed_communication_us", "free_us"]


def derive(rows, columns=("kind", "start_ns", "duration_us")):
    return conform("step_trace", derive_step_trace(conform("kernels", pd.DataFrame(rows, columns=list(columns)))))


def test_a_gap_belongs_to_the_step_in_which_it_starts(tmp_path):
    kernels = [
        (1, "Add1", 0, 10),
        (1, "hcom_receive__1_0_1", 5, 25),
        (1, "Add1", 12, 3),
        (2, "Add1", 100, 10),
        ("", "Add1", 200, 7),
    ]
    steps = npuprof_nb.load(kernel_file(tmp_path / "k.csv", kernels)).step_trace
    assert steps[["step", *SPLIT, "step_us", "bubble_us", "stage_us"]].to_numpy().tolist() == [
        [1, 13, 25, 17, 70, 100, 25, 75],
        [2, 10, 0, 0, 90, 100, 0, 100],
    ]
    assert steps["preparing_us"].isna().all()


def test_kernels_10_ns_apart_do_not_overlap():
    steps = derive([("compute", 1778655624745710900, 1.0), ("communication", 1778655624745711910, 1.0)])
    assert steps.loc[0, ["overlapped_us", "free_us"]].tolist() == [0, 0.01]


def test_devices_have_timelines_of_their_own():
    steps = derive(
        [("compute", 0, 10.0, 0), ("compute", 50_000, 20.0, 1)], ("kind", "start_ns", "duration_us", "device")
    )
    assert steps[["device", "computing_us", "free_us"]].to_numpy().tolist() == [[0, 10, 0], [1, 20, 0]]


KERNEL = st.tuples(
    st.sampled_from(["compute", "communication", "copy"]), st.integers(0, 60), st.integers(0, 20), st.integers(0, 2)
)


@given(st.lists(KERNEL, max_size=25))
def test_the_split_agrees_with_counting_microseconds(kernels):
    ticks = {
        kind: {tick for which, start, length, _ in kernels if which == kind for tick in range(start, start + length)}
        for kind in ("compute", "communication")
    }
    edges = [edge for kind, start, length, _ in kernels if kind != "copy" for edge in (start, start + length)] or [0]
    busy = ticks["compute"] | ticks["communication"]
    rows = [(kind, 1778655624745710900 + 1000 * start, float(length), step) for kind, start, length, step in kernels]
    steps = derive(rows, ("kind", "start_ns", "duration_us", "step"))
    assert steps[SPLIT].sum().tolist() == [
        len(ticks["compute"]),
        len(ticks["communication"]),
        len(ticks["communication"] - ticks["compute"]),
        max(edges) - min(edges) - len(busy),
    ]
    assert (steps[[*SPLIT, "overlapped_us"]] >= 0).all(axis=None)
