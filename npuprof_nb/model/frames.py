"""Which frames of a call stack are the user's own, and how they are named."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

TOP_LEVEL = "<module>"
_FRAME = re.compile(r"(?P<file>.+)\(\d+\): .*")
# A frame of a notebook that the kit has named by its cell
_CELL_FRAME = re.compile(r"cell \d+, line \d+(?:: .*)?")
# Users also give folders the names of libraries, so such a name counts only where a library would be installed.
_INSTALLED = r"(?:^|(?:site|dist)-packages/)"
_MACHINERY = re.compile(
    r"(?:^|/)(?:torch_npu|npuprof_nb|IPython|ipykernel|traitlets)/"
    rf"|{_INSTALLED}(?:torch|tornado|tqdm|accelerate|deepspeed)/"
    # The same, run from their source trees
    r"|/torch/(?:_\w+|(?:nn|autograd|optim|utils|distributed|cuda|amp|profiler|fx|jit|multiprocessing)/|functional\.py)"
    r"|(?:^|/)(?:pytorch/torch|src/accelerate|DeepSpeed/deepspeed)/"
    r"|^<(?!ipython)|ipykernel_launcher|/lib/python[\d.]+/(?!site-packages|dist-packages)"
)
# The standard library's packages that run in a job. Its other names are single files, or are as likely a user's.
_STANDARD_PACKAGES = {
    *("asyncio", "collections", "concurrent", "ctypes", "email", "encodings", "http", "importlib", "json", "logging"),
    *("multiprocessing", "pathlib", "re", "sqlite3", "string", "sysconfig", "unittest", "urllib", "xml", "zipfile"),
}
# Its files that launch no work, and whose names users give to scripts.
_USERS_NAMESAKES = frozenset(["cmd", "code", "parser", "pipes", "profile", "sched", "test", "trace", "wave"])


def cell_frame(cell: int, line: int | str, function: str) -> str:
    """Return the name of a frame of a notebook's cell."""
    if function == TOP_LEVEL:
        return f"cell {cell}, line {line}"
    return f"cell {cell}, line {line}: {function}"


def user_frame(innermost_first: Iterable[str]) -> str | None:
    """Return the first frame that is not of Python, torch or the notebook, without its path up to site-packages."""
    for frame in innermost_first:
        if _CELL_FRAME.fullmatch(frame):
            return frame
        parsed = _FRAME.fullmatch(frame)
        if parsed and _is_user_file(parsed["file"]):
            return re.sub(r"^.*/(site|dist)-packages/", "", frame)
    return None


def _is_user_file(path: str) -> bool:
    path = path.replace("\\", "/")
    return not _MACHINERY.search(path) and not _is_of_the_standard_library(path)


def _is_of_the_standard_library(path: str) -> bool:
    """Judge a path that is relative to sys.path, as Kineto gives it, so that only the module's name can tell."""
    top, slash, _ = path.partition("/")
    if slash:
        return top in _STANDARD_PACKAGES
    module = top.removesuffix(".py")
    return module in sys.stdlib_module_names and module not in _USERS_NAMESAKES
