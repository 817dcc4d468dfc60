"""Runs the real torch-npu wheels on a machine with no NPU and no CANN.

Real: argument checks, the schedule, host operators, step ids, the parser and the files that it writes.
Invented: every kernel and its timing, and that the host's operators and allocations reach the card (see msprof/).
Arithmetic on "npu" tensors is wrong, so test models stay on the CPU.
The wheels are unpacked under build/, never installed: without these libraries they break ``import torch``.
"""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1] / "build" / "npu-standin" / sys.implementation.cache_tag
CURRENT = "2.13.0"

_ALIASES = [
    "hccl",
    "acl_op_compiler",
    "ge_runner",
    "graph",
    "acl_tdt_channel",
    "msprofiler",
    "ms_tools_ext",
    "ascend_hal",
    "ascend_dump",
]
_LOOKED_UP = re.compile(rb"(?<=\0)(?:acl(?!nn)[A-Za-z]|rt[A-Z]|Msprof|Hccl[A-Z]|mstx[A-Z])\w+(?=\0)")
_LINKED = re.compile(r" U ((?:acl|rt[A-Z]|Msprof|Hccl|_ZNK?2ge)\w+)")
_MUST_BE_ABSENT = {"aclprofGetSupportedFeatures", "aclprofGetSupportedFeaturesV2"}


def _unpacked(version):
    site = ROOT / version
    if not site.exists():
        # The older wheels give only their Python code, so any build of them will do.
        build = [] if version == CURRENT else ["--python-version", "3.11", "--only-binary", ":all:"]
        download = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "-q",
            "--no-deps",
            *build,
            "-d",
            ROOT,
            f"torch-npu=={version}",
        ]
        subprocess.run(download, check=True)
        with zipfile.ZipFile(next(ROOT.glob(f"torch_npu-{version}-*.whl"))) as wheel:
            wheel.extractall(ROOT / "unpacking")
        (ROOT / "unpacking").rename(site)
    return site


def _build_libraries(package, cann):
    """One library under all of CANN's names: cann_standin.c, and a function that returns 0 for every other symbol."""
    written = HERE / "cann_standin.c"
    library = cann / "lib64" / "libascendcl.so"
    if library.exists() and library.stat().st_mtime > written.stat().st_mtime:
        return
    symbols = set()
    for binary in [*package.glob("_C*.so"), *package.glob("lib/*.so")]:
        if "atb" not in binary.name:
            symbols |= {name.decode() for name in _LOOKED_UP.findall(binary.read_bytes())}
            symbols |= set(_LINKED.findall(subprocess.check_output(["nm", "-D", binary], text=True)))
    symbols -= set(re.findall(r"(\w+)\(", written.read_text())) | _MUST_BE_ABSENT
    for folder in ("lib64", "opp", "runtime", "compiler"):
        (cann / folder).mkdir(parents=True, exist_ok=True)
    for alias in _ALIASES:
        library.with_name(f"lib{alias}.so").unlink(missing_ok=True)
        library.with_name(f"lib{alias}.so").symlink_to(library.name)
    generated = cann / "returns_zero.c"
    generated.write_text("".join(f"long {name}(void) {{ return 0; }}\n" for name in sorted(symbols)))
    subprocess.run(["gcc", "-shared", "-fPIC", "-w", "-o", library, written, generated], check=True)


def _write_tool(tool, module):
    """Write a command that runs the ``main`` of a module in msprof/. Without site-packages it starts at once."""
    tool.parent.mkdir(parents=True, exist_ok=True)
    script = f"import sys\nsys.path.append({str(HERE)!r})\nfrom msprof.{module} import main\nmain()\n"
    draft = tool.with_name("draft")
    draft.write_text(f"#!{sys.executable} -IS\n{script}")
    draft.chmod(0o755)
    draft.replace(tool)


def _write_msprof(cann):
    tool = cann / "tools/profiler/bin/msprof"
    _write_tool(tool, "command")
    _write_tool(cann / "tools/complete_host_files", "host_files")
    marker = cann / "tools/profiler/profiler_tool/analysis/msprof/msprof.py"
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return tool


def environment(version=CURRENT, *, quick_parser=True):
    """The variables under which ``import torch_npu`` gives that release. Needs pip, gcc and nm.

    With `quick_parser`, the kit's parser process does not import torch, and so takes seconds less.
    """
    cann = ROOT / "cann"
    ROOT.mkdir(parents=True, exist_ok=True)
    with FileLock(ROOT / "lock"):  # Tests run in several processes.
        _build_libraries(_unpacked(CURRENT) / "torch_npu", cann)
        _unpacked(version)
        msprof = _write_msprof(cann)
    variables = {
        "NPU_STANDIN": version,  # By this, tools/check_hardware.py knows that nothing ran on a card.
        "ASCEND_HOME_PATH": cann,
        "ASCEND_OPP_PATH": cann / "opp",
        "PATH": f"{msprof.parent}{os.pathsep}{os.environ['PATH']}",
    }
    if version == CURRENT:
        variables |= {"LD_LIBRARY_PATH": cann / "lib64", "PYTHONPATH": _unpacked(version)}
    else:
        variables |= {"OLD_WHEEL": _unpacked(version), "PYTHONPATH": HERE / "old_wheel"}
    if quick_parser:
        variables["PYTHONPATH"] = f"{HERE / 'quick_parser'}{os.pathsep}{variables['PYTHONPATH']}"
    return {name: str(value) for name, value in variables.items()}
