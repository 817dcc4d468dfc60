"""Where the bundled, simulated profiles are."""

from pathlib import Path

from npuprof_nb.model.arguments import choose

DEFAULT_SAMPLE = "transformer"


def _root() -> Path:
    here = Path(__file__).resolve()
    # A checkout has them at its top, and a wheel beside this file.
    checkout = here.parents[2] / "data_samples" / "profiles"
    if checkout.is_dir():
        return checkout
    return here.with_name("sample_profiles")


def job_path() -> Path:
    """Return the folder of the sample job, which has many ranks."""
    return _root() / "job"


def sample_path(name: str) -> Path:
    """Return the folder of the sample of this name, or raise an OptionError that lists the names."""
    names = sorted(folder.name for folder in _root().iterdir() if folder.is_dir() and folder != job_path())
    return _root() / choose("name", name, names)
