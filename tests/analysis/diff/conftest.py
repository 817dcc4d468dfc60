from itertools import count

import pytest

import npuprof_nb
from tests.analysis.diff.models import kineto


@pytest.fixture(scope="session")
def traced(tmp_path_factory):
    """A function from each step's model to a Profile."""
    folder, numbers = tmp_path_factory.mktemp("traces"), count()
    return lambda *steps, **options: npuprof_nb.load(kineto(folder / f"{next(numbers)}.json", *steps, **options))
