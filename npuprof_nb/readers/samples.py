"""Where the bundled, simulated profiles are."""

from pathlib import Path

from npuprof_nb.options import choose

DEFAULT_SAMPLE = "transformer"


def sample_path(name: str) -> Path:
    here = Path(__file__).resolve()
    # A checkout has them at its top, and a wheel beside this file.
    checkout = here.parents[2] / "data_samples" / "profiles"
    root = checkout if checkout.is_dir() else here.with_name("sample_profiles")
    return root / choose("name", name, sorted(folder.name for folder in root.iterdir() if folder.is_dir()))
