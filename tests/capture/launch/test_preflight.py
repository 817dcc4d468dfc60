"""Which commands are refused before they start."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from npuprof_nb import CaptureError
from npuprof_nb.capture.launch.preflight import require_runnable


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "train.py": "",
        "package/__init__.py": "raise SystemExit(97)",
        "package/train.py": "",
        "moved/__init__.py": "__path__ = ['package']",
        "elsewhere/far.py": "",
        **{f"bin/{name}": f"#!{sys.executable}\n" for name in ("torchrun", "deepspeed", "accelerate", "on_path.sh")},
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    return lambda line: require_runnable(shlex.split(line), os.environ | {"PATH": path})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("python trian.py", "script trian.py"),
        ("python -u -X dev -Wignore trian.py train.py", "script trian.py"),
        ("python ~/train.py", "No shell"),
        ("python -um pakage", "no module pakage"),
        ("python -mpackage.trian", "no module package.trian"),
        ("python -m torch.distributed.run --nproc-per-node 2 trian.py", "script trian.py"),
        ("torchrun --standalone --nproc_per_node=2 -r3 trian", "script trian"),
        ("torchrun --nnodes 1 -m package.trian", "no module package.trian"),
        ("torchrun --no_python absent", "command absent"),
        ("deepspeed --num_gpus 2 trian.py", "script trian.py"),
        ("accelerate launch --multi_gpu trian.py", "script trian.py"),
        ("env A=1 python trian.py", "script trian.py"),
        ("sh absent.sh", "script absent.sh"),
        ("A=1 python train.py", "--env"),
    ],
)
def test_what_is_missing_is_named(check, line, message):
    with pytest.raises(CaptureError, match=message):
        check(line)


@pytest.mark.parametrize(
    "line",
    [
        "python -X importtime train.py --out new.py",
        "python -Bc pass new.py",
        "python - new.py",
        "python --version",
        "python package",
        "python -m package.train new.py",
        "python -m moved.train",
        "python -m os.path",
        "env PYTHONPATH=elsewhere python -m far",
        "env -C elsewhere python far.py",
        "torchrun --rdzv-endpoint host:1 --some-new-switch train.py new.py",
        "torchrun --mod package.train new",
        "torchrun --no-python true",
        "deepspeed --module package.train new.py",
        "accelerate config new.py",
        "sh -c new.sh",
        "sh on_path.sh",
    ],
)
def test_what_may_run_is_let_through(check, line):
    assert check(line) is None
