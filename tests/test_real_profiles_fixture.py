import pytest

from tests.conftest import real_profiles

SKIPPED, FAILED = pytest.skip.Exception, pytest.fail.Exception


def outcome(shared):
    with pytest.raises((SKIPPED, FAILED)) as raised:
        real_profiles(shared)
    return raised.type


def test_tests_skip_only_where_nothing_promises_the_real_profiles(tmp_path, monkeypatch):
    monkeypatch.delenv("NPUPROF_REAL_PROFILES", raising=False)
    assert outcome(tmp_path / "absent") is SKIPPED
    assert outcome(tmp_path) is FAILED
    monkeypatch.setenv("NPUPROF_REAL_PROFILES", str(tmp_path / "misspelt"))
    assert outcome(tmp_path / "absent") is FAILED
