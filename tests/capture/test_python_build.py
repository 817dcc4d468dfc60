"""The settings are cut down from those of real builds: pyenv's, Debian's and conda-forge's."""

import platform
import sys
import sysconfig

import pytest

from npuprof_nb.capture.python_build import this_python
from npuprof_nb.model.python_build import PythonBuild

# Every build has this, whether or not it used it.
UNUSED = {"PGO_PROF_USE_FLAG": "-fprofile-use -fprofile-correction"}


@pytest.mark.parametrize(
    ("settings", "is_condas", "stated"),
    [
        ({"CONFIG_ARGS": "'--prefix=/opt/python' '--enable-shared'"}, False, " (no LTO, no PGO)"),
        ({"CONFIG_ARGS": ""}, False, " (no LTO, no PGO)"),
        ({"CONFIG_ARGS": "'--enable-optimizations' '--with-lto=no'"}, False, " (no LTO, PGO)"),
        ({"CONFIG_ARGS": "", "PY_CORE_CFLAGS": "-O3 -flto=thin"}, False, " (LTO, no PGO)"),
        ({"CONFIG_ARGS": "'--enable-shared' '--prefix=/usr'", "prefix": "/usr"}, False, ""),
        ({"CONFIG_ARGS": "'--enable-optimizations'", "prefix": "/usr"}, False, " (PGO)"),
        ({"CONFIG_ARGS": "'--enable-optimizations' '--with-lto'"}, True, " (LTO, PGO)"),
        ({"CONFIG_ARGS": "'--enable-shared'"}, True, ""),
        ({}, False, ""),
    ],
)
def test_what_is_absent_counts_only_where_the_settings_are_whole(settings, is_condas, stated, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_config_var", (UNUSED | settings).get)
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    if is_condas:
        (tmp_path / "conda-meta").mkdir()
    build = this_python()
    assert str(build) == platform.python_version() + stated
    assert PythonBuild.from_text(str(build)) == build
