import pytest

import npuprof_nb


@pytest.fixture
def record(tmp_path):
    return lambda **options: npuprof_nb.record(**{"dir": tmp_path, "backend": "cpu"} | options)
