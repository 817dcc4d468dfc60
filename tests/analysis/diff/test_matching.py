from npuprof_nb.analysis.diff.matching import Matcher
from npuprof_nb.analysis.diff.tree import Node


def matched(ours, theirs):
    roots = tuple([Node(number, name, name) for number, name in enumerate(names)] for names in (ours, theirs))
    pairs = Matcher(roots, 0.8, {}).pairs
    return {pair.sides[0][0].name: pair.sides[1][0].name for pair in pairs if all(pair.sides)}


def test_each_of_many_alike_siblings_gets_its_closest():
    ours = [f"ExpertBlockNumber{number:03}" for number in range(200)]
    theirs = [f"{name}s" for name in ours]
    assert matched(ours, theirs[::-1]) == dict(zip(ours, theirs, strict=True))


def test_a_tie_goes_to_the_first_in_the_alphabet_on_either_side():
    assert matched(["AttentionC"], ["AttentionB", "AttentionA"]) == {"AttentionC": "AttentionA"}
    assert matched(["AttentionB", "AttentionA"], ["AttentionC"]) == {"AttentionA": "AttentionC"}
