"""The snapshots of PyTorch's caching allocator, from torch_npu and CUDA."""

from npuprof_nb.readers.formats.snapshot.reader import FORMAT

__all__ = ["FORMAT"]
