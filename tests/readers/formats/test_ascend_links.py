"""Links whose rows or whose group's description are damaged."""

import json

import pytest

import npuprof_nb
from tests.builders import cells, database

# CANN's number for the group named "a": both of its hashes are the letter's code.
GROUP = str(97 << 32 | 97)


def link(name):
    return {
        "step": "step1",
        "hccl_op_name": name,
        "group_name": GROUP,
        "src_rank": 0,
        "dst_rank": 1,
        "transport_type": "HCCS",
        "transit_size": 2.0,
        "transit_time": 0.1,
        "bandwidth": 20.0,
        "op_name": None,
    }


def rank_4(folder, links, global_ranks):
    database(folder / "ASCEND_PROFILER_OUTPUT/analysis.db", CommAnalyzerMatrix=links)
    (folder / "profiler_info_4.json").write_text(json.dumps({"rank_id": 4}))
    groups = {"a": {"group_name": "tp", "global_ranks": global_ranks}}
    (folder / "profiler_metadata.json").write_text(json.dumps({"parallel_group_info": groups}))
    return npuprof_nb.load(folder)


def test_a_link_without_a_name_is_left_out_with_a_note(tmp_path):
    profile = rank_4(tmp_path, [link("allreduce-total"), link(None)], global_ranks=[4, 5])
    assert cells(profile.links, "source_rank", "target_rank", "size_bytes") == [[4, 5, 2_000_000]]
    assert "links_left_out" in [note.code for note in profile.notes]


@pytest.mark.parametrize("global_ranks", [7, "4,5", ["a", "b"], None])
def test_members_that_are_no_list_of_ranks_leave_the_ranks_in_doubt(tmp_path, global_ranks):
    profile = rank_4(tmp_path, [link("allreduce-total")], global_ranks)
    assert cells(profile.links, "source_rank", "target_rank") == [[0, 1]]
    assert "group_ranks" in [note.code for note in profile.notes]
