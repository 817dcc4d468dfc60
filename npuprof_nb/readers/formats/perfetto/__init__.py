"""The kit's own trace for Perfetto."""

from npuprof_nb.readers.formats.perfetto.reader import FORMAT

__all__ = ["FORMAT"]
