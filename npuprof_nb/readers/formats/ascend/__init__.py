"""What torch_npu, MindSpore and msprof export on Ascend: text files and databases."""

from npuprof_nb.readers.formats.ascend.recognition import FORMAT

__all__ = ["FORMAT"]
