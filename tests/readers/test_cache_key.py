import shutil

import pytest

from npuprof_nb.readers import cache
from tests.conftest import REPOSITORY


@pytest.mark.parametrize(
    "changed", ["model/intervals.py", "readers/formats/kineto/reader.py", "model/locale/zh/reading.po"]
)
def test_a_change_of_the_code_in_any_folder_ends_the_caches_entries(tmp_path, monkeypatch, changed):
    package = shutil.copytree(REPOSITORY / "npuprof_nb", tmp_path / "npuprof_nb")
    digest = cache._code_digest.__wrapped__
    before = digest()
    monkeypatch.setattr(cache, "__file__", str(package / "readers/cache.py"))
    assert digest() == before
    with (package / changed).open("a") as stream:
        stream.write("# A change\n")
    assert digest() != before
