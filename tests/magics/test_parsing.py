"""The words that ``%npu_run`` passes on to its program."""

from types import SimpleNamespace

import pytest

from npuprof_nb.magics.parsing import parse_line

NAMESPACE = {"name": "two words", "config": SimpleNamespace(rates=[0.1])}


@pytest.mark.parametrize(
    ("typed", "arguments"),
    [
        (r"""a "#1 run" '#2' \#3 b#c # it's a comment""", ["a", "#1 run", "#2", "#3", "b#c"]),
        ("""a '' "" -- --level""", ["a", "", "", "--", "--level"]),
        ('{name} "$name!" --rate={config.rates[0]} ${PLACE}/$PLACE', ["two words", "two words!", "--rate=0.1", "x/x"]),
        (r"""'{name} $name' \$name "\$name" '$name'$name""", ["{name} $name", "$name", "$name", "$nametwo words"]),
        ("{} {0} {id} {PLACE} {{name}} {1,2} $$ $5 $absent $", None),
        (r""""{\"a\": 1}" "\d" a\ b""", ['{"a": 1}', r"\d", "a b"]),
    ],
)
def test_every_argument_is_kept(monkeypatch, typed, arguments):
    monkeypatch.setenv("PLACE", "x")
    flags, command = parse_line("%npu_run", f"--name '#1' -- {typed}", NAMESPACE)
    assert (flags["name"], command) == ("#1", arguments or typed.split())
