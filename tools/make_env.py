"""Create .venv with the kit, its tools and any further extras that are named.

Where this interpreter has torch_npu, the environment borrows its packages, so that the host's torch, torch_npu and
numpy stay exactly as they are. Elsewhere it gets the torch that the tests' NPU stand-in needs, and if the
variable UV holds the path of uv, that installs the rest.
"""

import importlib.metadata
import importlib.util
import os
import site
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / "bin" / "python"
TORCH = "torch==2.13.0"


def borrow_host_packages() -> list[str]:
    """Put the host's package folders behind the environment's own, and return pins for what must not be shadowed."""
    # Unlike --system-site-packages, this also works where the host's Python is itself a virtual environment.
    own = subprocess.check_output([PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"], text=True)
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.insert(0, site.getusersitepackages())
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders if folder != own.strip()]
    if lines:
        Path(own.strip(), "host_packages.pth").write_text("".join(lines))
    pinned = (name for name in ("numpy", "torch") if importlib.util.find_spec(name))
    return [f"{name}=={importlib.metadata.version(name)}" for name in pinned]


def install(installer: list[str], *packages: str) -> None:
    """Install packages into .venv with ``pip install`` or ``uv pip install``."""
    subprocess.run([*installer, "--quiet", *packages], cwd=ROOT, check=True)


def main() -> None:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise SystemExit("npuprof_nb needs Python 3.10 or later. Name one with: make PYTHON=python3.10")
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=True)
    extras = ",".join(["notebook", "cluster", "prometheus", "dev", *sys.argv[1:]])
    kit = ["--editable", f".[{extras}]"]
    pip = [str(PYTHON), "-m", "pip", "install"]
    if importlib.util.find_spec("torch_npu"):
        install(pip, *kit, *borrow_host_packages())  # uv would not see what is borrowed.
    elif uv := os.environ.get("UV"):
        install(pip, "--no-deps", TORCH)  # Only pip's settings can say which build of torch to take.
        install([uv, "pip", "install", "--python", str(PYTHON)], *kit, TORCH)
    else:
        install(pip, *kit, TORCH)


if __name__ == "__main__":
    main()
