"""What a release made public stays. Each ``surface_*.json`` was written by that release, and is never edited."""

import json
from pathlib import Path

import pytest

from tests.release.surface import surface

RELEASES = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("surface_*.json")}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")


def accepts_every_call(released, current):
    """Whether each call that fitted the released parameters fits the current ones, and means the same."""
    by_position = [each for each in released if each[1] in POSITIONAL]
    added = [each for each in current if each not in released]
    return (
        current[: len(by_position)] == by_position
        and all(each in current for each in released)
        and all(len(each) == 3 or each[1].startswith("VAR_") for each in added)
    )


def breaks(released, current):
    found = [
        f"{section}: {name} is gone"
        for section, names in released["names"].items()
        for name in names
        if name not in current["names"].get(section, [])
    ]
    for name, parameters in released["signatures"].items():
        now = current["signatures"].get(name)
        if now is None or not accepts_every_call(parameters, now):
            found.append(f"{name} took {parameters}, and now takes {now}")
    return found


def test_everything_that_was_released_is_still_there():
    current = surface()
    assert "surface_0_1_0" in RELEASES
    assert {name: breaks(released, current) for name, released in RELEASES.items()} == {name: [] for name in RELEASES}


PATH, RANK = ["path", "POSITIONAL_OR_KEYWORD"], ["rank", "POSITIONAL_OR_KEYWORD", "None"]


@pytest.mark.parametrize(
    ("columns", "parameters", "expected"),
    [
        (["step", "name"], [PATH, RANK], 0),
        (["step", "new", "name"], [PATH, RANK, ["new", "KEYWORD_ONLY", "None"]], 0),
        (["step"], [PATH, RANK], 1),
        (["step", "name"], [PATH], 1),
        (["step", "name"], [PATH, ["new", "POSITIONAL_OR_KEYWORD", "None"], RANK], 1),
        (["step", "name"], [PATH, RANK, ["new", "KEYWORD_ONLY"]], 1),
        (["step", "name"], [PATH, ["rank", "KEYWORD_ONLY", "None"]], 1),
        (["step", "name"], [PATH, ["rank", "POSITIONAL_OR_KEYWORD", "0"]], 1),
    ],
)
def test_additions_pass_and_changes_do_not(columns, parameters, expected):
    released = {"names": {"columns": ["step", "name"]}, "signatures": {"load": [PATH, RANK]}}
    assert len(breaks(released, {"names": {"columns": columns}, "signatures": {"load": parameters}})) == expected
