"""A file that may be a part of a profile, or may only look like one."""

from __future__ import annotations

from npuprof_nb.readers.format import DiscoveredProfile


class LooseFile(DiscoveredProfile):
    """A lone table that is no run by itself. A search passes over it where it also finds a profile."""
