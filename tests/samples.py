"""The bundled samples, each opened once in a process, so that tests share what has been worked out of them.

A test that patches the kit, or that depends on what has been read so far, opens its own.
"""

from functools import cache

import npuprof_nb

_profile, _cluster = cache(npuprof_nb.sample), cache(npuprof_nb.sample_cluster)


def shared_sample(name="transformer"):
    return _profile(name)


def shared_cluster(name="job"):
    return _cluster(name)
