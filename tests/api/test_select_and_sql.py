import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, OptionError
from tests.builders import LEVEL0_HEADER, cells, read_csv, write_csv
from tests.conftest import SAMPLE_OUTPUT, marked_steps_us


@pytest.fixture(scope="module")
def whole():
    return npuprof_nb.sample()


def test_one_step_of_every_table(whole):
    step = whole.select(steps=7)
    rows = [row for row in read_csv(SAMPLE_OUTPUT / "kernel_details.csv") if row["Step Id"] == "7"]
    vendor = read_csv(SAMPLE_OUTPUT / "step_trace_time.csv")[1]
    assert (step.info.steps, step.info.simulated, len(step.kernels)) == (1, True, len(rows))
    assert step.to_dict()["split"]["step_us"] == pytest.approx(marked_steps_us()[7])
    assert step.step_trace["free_us"].tolist() == [float(vendor["Free"])]
    assert step.op_statistic["total_us"].sum() == pytest.approx(float(vendor["Computing"]))
    assert step.operators["device_self_us"].sum() == pytest.approx(sum(float(row["Duration(us)"]) for row in rows))
    for name in ("events", "operators", "operator_memory", "collectives", "links"):
        assert 3 * len(getattr(step, name)) == len(getattr(whole, name)) > 0, name
    assert 0 < len(step.memory) < len(whole.memory) / 2


def test_ids_still_point_at_the_same_things(whole):
    def relations(profile):
        events, launches = profile.events, profile.launches
        kernels = profile.kernels["start_ns"].take(launches["kernel"])
        pairs = set(zip(kernels, events["start_ns"].take(launches["event"]), strict=True))
        for column in ("parent", "forward"):
            linked = events.dropna(subset=column)
            assert len(linked) > 0, column
            pairs |= set(zip(linked["start_ns"], events["start_ns"].take(linked[column]), strict=True))
        return pairs

    part = relations(whole.select(steps=[6, 8]).select(steps=8))
    assert part < relations(whole)
    assert 3 * len(part) == len(relations(whole))


def test_devices(tmp_path):
    rows = [["Device_id", *LEVEL0_HEADER], [0, "a", "A", "AI_CORE", 0, 10, 0, 1], [4, "a", "A", "AI_CORE", 0, 30, 0, 1]]
    both = npuprof_nb.load(write_csv(tmp_path / "k.csv", rows))
    assert both.to_dict()["split"]["computing_us"] == both.to_dict()["hotspots"][0]["total_us"] == 20
    assert both.select(device=4).op_statistic["total_us"].tolist() == [30]
    with pytest.raises(OptionError, match=r"no device 1\. Its devices are 0, 4"):
        both.select(device=1)


def test_bad_selections(whole):
    for steps in (0, [], "7"):
        with pytest.raises(OptionError):
            whole.select(steps=steps)
    with pytest.raises(MissingDataError, match="no step ids"):
        npuprof_nb.sample("transformer-l0").select(steps=6)


def test_sql_keeps_integers_exact_and_takes_parameters(whole):
    first = int(read_csv(SAMPLE_OUTPUT / "kernel_details.csv")[0]["Start Time(us)"].replace(".", ""))
    query = "SELECT min(start_ns) AS first, sum(step) AS total, NULL::BIGINT AS nothing FROM Kernels WHERE name != ?"
    assert cells(whole.sql(query, ["'; DROP"]), "first", "total", "nothing") == [[first, 140 * (6 + 7 + 8), None]]


def test_sql_reads_only_the_tables_that_it_needs():
    level0 = npuprof_nb.sample("transformer-l0")
    assert level0.sql("SELECT count(*) AS memory FROM kernels WHERE category != 'links'")["memory"].item() == 420
    with pytest.raises(MissingDataError, match="--level L2"):
        level0.sql("SELECT * FROM memory")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM kernel", "The tables are kernels"),
        ("SELEC 1", "syntax error"),
        ("COPY kernels TO 'out.csv'", "disabled"),
    ],
)
def test_bad_queries(whole, tmp_path, monkeypatch, query, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OptionError, match=message):
        whole.sql(query)
    assert list(tmp_path.iterdir()) == []
