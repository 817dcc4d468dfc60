"""What MindSpore's profiler writes on its CPU target. What it writes on Ascend is the Ascend format."""

from npuprof_nb.readers.formats.mindspore_cpu.reader import FORMAT

__all__ = ["FORMAT"]
