from concurrent.futures import ThreadPoolExecutor

import pytest

import npuprof_nb
from data_samples.generator.job import Job


@pytest.fixture
def simulate(tmp_path):
    """From a generated job's settings to its Cluster."""

    def run(metadata=True, stages=None, **settings):
        folder = Job(**settings).write(tmp_path / f"job{len(list(tmp_path.iterdir()))}", metadata=metadata)
        with ThreadPoolExecutor(1) as pool:
            return npuprof_nb.load_cluster(folder, pool, stages=stages)

    return run
