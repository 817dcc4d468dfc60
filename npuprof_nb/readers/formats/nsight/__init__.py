"""Nsight Systems' SQLite export."""

from npuprof_nb.readers.formats.nsight.recognition import FORMAT

__all__ = ["FORMAT"]
