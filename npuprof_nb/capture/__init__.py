"""Running a profiler and parsing what it wrote. The only layer that imports torch."""
