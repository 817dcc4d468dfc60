"""Where the bundled, simulated profiles are."""

from pathlib import Path

from npuprof_nb.model.arguments import choose

DEFAULT_SAMPLE = "transformer"
DEFAULT_JOB = "job"
# By name, the folder of each single profile. That of a job's rank lies within the job's.
_PROFILES = {
    "transformer": "transformer",
    "transformer-gpu": "transformer-gpu",
    "transformer-l0": "transformer-l0",
    "moe-serving": "moe-serving/rank0_ascend_pt",
    "moe-serving-unfused": "moe-serving-unfused",
}
_JOBS = (DEFAULT_JOB, "moe-serving")


def _root() -> Path:
    here = Path(__file__).resolve()
    # A checkout has them at its top, and a wheel beside this file.
    checkout = here.parents[2] / "data_samples" / "profiles"
    if checkout.is_dir():
        return checkout
    return here.with_name("sample_profiles")


def job_path(name: str = DEFAULT_JOB) -> Path:
    """Return the folder of the sample job of this name, or raise an OptionError that lists the names."""
    return _root() / choose("name", name, _JOBS)


def sample_path(name: str) -> Path:
    """Return the folder of the sample of this name, or raise an OptionError that lists the names."""
    return _root() / _PROFILES[choose("name", name, list(_PROFILES))]
