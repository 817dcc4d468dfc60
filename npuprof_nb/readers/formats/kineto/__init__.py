"""The traces of torch.profiler."""

from npuprof_nb.readers.formats.kineto.reader import FORMAT

__all__ = ["FORMAT"]
