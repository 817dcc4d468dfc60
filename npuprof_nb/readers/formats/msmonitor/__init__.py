"""What msMonitor, Huawei's online monitor, writes: rotated JSON lines, or a database."""

from npuprof_nb.readers.formats.msmonitor.recognition import FORMAT

__all__ = ["FORMAT"]
