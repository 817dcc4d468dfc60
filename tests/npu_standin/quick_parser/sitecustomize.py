"""Lets the kit's parser process start without importing torch, which takes most of a small parse's time.

The parser is plain Python and stays the wheel's own. What it imports but does not use is replaced by mocks. Every
other process is left alone.
"""

import importlib.machinery
import importlib.util
import os
import sys

_MOCKED = ("torch", "torch_npu._C", "torch_npu._init", "torch_npu.npu", "torch_npu.utils.utils", "numpy")
# The packages whose own code is not run, with their modules still to be found.
_SKIPPED = ("torch_npu", "torch_npu.utils", "torch_npu.profiler")


class _Mocks:
    """Finds and loads the mocked modules."""

    def find_spec(self, name, *_):
        if any(name == mocked or name.startswith(f"{mocked}.") for mocked in _MOCKED):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = _mock


class _Mock(type):
    """A class that has every attribute. unittest.mock would take as long to import as the parser."""

    def __getattr__(cls, name):
        return _mock(name)


def _mock(name):
    if name.startswith("_") and name.endswith("_"):
        raise AttributeError(name)
    return _Mock(name, (), {"__init__": lambda *_, **__: None})


def _skip_the_packages():
    from pathlib import Path

    wheel = os.environ.get("OLD_WHEEL") or Path(importlib.util.find_spec("torch_npu").origin).parents[1]
    for name in _SKIPPED:
        package = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
        package.__path__ = [str(Path(wheel, *name.split(".")))]
        sys.modules[name] = package
    sys.modules["torch_npu.utils"]._should_print_warning = lambda: True


if "/.parsing-" in sys.orig_argv[-1] and any("torch_npu.profiler.profiler" in word for word in sys.orig_argv):
    _skip_the_packages()
    sys.meta_path.insert(0, _Mocks())
