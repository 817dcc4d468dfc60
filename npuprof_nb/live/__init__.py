"""Watching a run from within its process, with no profiler."""
