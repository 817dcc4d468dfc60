"""Profiling an unmodified program in processes of its own."""
