"""SKILL.md's commands run, in its order, and give the keys that it names."""

import json
import re
import shlex
import sys

from npuprof_nb.cli import main
from npuprof_nb.commands import try_
from tests.conftest import REPOSITORY
from tests.experiments.programs.test_rounds import timed

SKILL = (REPOSITORY / "SKILL.md").read_text(encoding="utf-8")
TRAIN = """
import gc; gc.disable()
import torch
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(9):
    model(torch.ones(8, 64)).sum().backward()
    optimizer.step()
"""
# Words in code font that are no keys of a result
OTHER_WORDS = {"null", "torchrun", "inf", "after", "host", "before"}
VALUES = {"doubtful", "none", "computing", "communication", "idle", "faster", "same", "differ", "unchecked"}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", SKILL, re.DOTALL)


def keys_in(data):
    if isinstance(data, dict):
        return set(data).union(*map(keys_in, data.values()))
    if isinstance(data, list):
        return set().union(*map(keys_in, data))
    return set()


def test_the_loop_from_capture_to_ticket(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "job").symlink_to(REPOSITORY / "data_samples/profiles/moe-serving")
    (tmp_path / "after").symlink_to(tmp_path / "before")
    # A dozen real launches would take a minute, and the tests of `try` have some.
    steps_us = {"0": 300, "1": 200}
    monkeypatch.setattr(try_, "launch", lambda _, env, request, __: [timed(request, steps_us[env["FUSED"]])])

    results = {}
    for line in "".join(blocks("sh")).splitlines():
        program, *words = (sys.executable if word == "python" else word for word in shlex.split(line))
        assert (program, main(words)) == ("npuprof", 0), line
        results[words[0]] = json.loads(capfd.readouterr().out)

    assert results["summary"]["info"]["steps"] == 3
    assert results["what-if"]["gain_us"] > 0
    assert [(row["verdict"], row["outputs"]) for row in results["try"]["table"]][1] == ("faster", "same")
    assert results["diff"]["ranks"][0]["delta_us"] == 0
    assert (tmp_path / "ticket.md").read_text().startswith(f"**{results['summary']['verdict']}**")
    prose = re.sub(r"```.*?```", "", SKILL, flags=re.DOTALL)
    assert set(re.findall(r"`([a-z_]+)`", prose)) - OTHER_WORDS - VALUES - keys_in(results) == set()

    exec(blocks("python")[0], {})
    assert "aten::addmm" in capfd.readouterr().out


def test_it_begins_with_the_name_and_description_that_agents_read():
    assert re.match(r"---\nname: npuprof\ndescription: .{50,1024}\n---\n", SKILL)
