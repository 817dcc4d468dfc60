"""Links and waiting, on one rank and in a job. A link is its megabytes and its GB/s."""

import json

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb.analysis.cluster.links import slow_links
from npuprof_nb.analysis.device.communication import exposed_us
from npuprof_nb.model.tables import conform
from tests.builders import cells, kernel_file


def findings(folder, links, transport, collectives_ms):
    rows, now = [(1, "MatMul", 0, 1000)], 1000
    for number, length_ms in enumerate(collectives_ms):
        rows.append((1, f"hcom_allReduce__1_{number}", now, 1000 * length_ms))
        now += 1000 * length_ms
    output = folder / "ASCEND_PROFILER_OUTPUT"
    kernel_file(output / "kernel_details.csv", rows)
    entries = {
        f"0-{peer}": {"Transport Type": transport, "Transit Size(MB)": size}
        | {"Transit Time(ms)": size / rate, "Bandwidth(GB/s)": rate}
        for peer, (size, rate) in enumerate(links, 1)
    }
    (output / "communication_matrix.json").write_text(
        json.dumps({"step1": {"collective": {"allreduce-total@1": entries}}})
    )
    return npuprof_nb.load(folder).advise().set_index("rule")


@pytest.mark.parametrize(
    ("link", "collectives_ms"), [((100_000, 20), [50] * 100), ((100_000, 20), [5000]), ((10_000, 1), [100] * 100)]
)
def test_a_long_total_is_no_retransmission(tmp_path, link, collectives_ms):
    assert "slow_link" not in findings(tmp_path, [link] * 3, "RDMA", collectives_ms).index


def test_a_lone_link_that_retransmits_is_not_compared_with_itself(tmp_path):
    finding = findings(tmp_path, [(10, 0.002)], "RDMA", [5000])["finding"]["slow_link"]
    assert finding == "One RDMA link moves 0.002 GB/s. It takes long enough to be retransmitting."


def test_a_rank_finds_the_slow_one_of_two_links(tmp_path):
    assert findings(tmp_path, [(700, 20), (700, 7)], "HCCS", [100])["where"]["slow_link"] == "rank 0 to rank 2"


@pytest.mark.parametrize(
    ("last", "slow"), [((1120, 7), [[3, 20]]), ((30_000, 7), [[3, 20]]), ((1120, 19), []), ((2, 7), [])]
)
def test_a_link_is_set_against_those_that_move_about_as_much_or_less(last, slow):
    rows = [(rank, size * 1e6, size / rate * 1000) for rank, (size, rate) in enumerate([*[(1050, 20)] * 3, last])]
    traffic = pd.DataFrame(rows, columns=["source_rank", "size_bytes", "transit_us"])
    traffic = traffic.assign(target_rank=9, transport="HCCS", type="allreduce")
    assert cells(slow_links(traffic).round(6), "source_rank", "usual_gb_s") == slow


def test_only_its_own_devices_computing_hides_a_collective():
    rows = [
        (0, "compute", "gemm", 0, 100),
        (1, "compute", "gemm", 0, 800),
        (1, "communication", "allreduce", 100_000, 900),
        (0, "communication", "allreduce", 100_000, 900),
    ]
    kernels = conform("kernels", pd.DataFrame(rows, columns=["device", "kind", "name", "start_ns", "duration_us"]))
    collectives = kernels.tail(2).drop(columns="device")
    assert exposed_us(kernels, collectives).tolist() == [200, 900]


def test_waiting_that_the_vendor_files_as_idle_is_in_the_finding(real):
    profile = npuprof_nb.load(real / "ascend/qwen3-pp2-dp2", rank=2)
    finding = profile.advise().set_index("rule")["finding"]["exposed_communication"]
    # The four large transfers take 0.8 + 40.2 + 32.7 + 19.3 ms of the collectives' 277.6.
    assert "transfers take 93.0 ms. For the other 184.6 ms" in finding
