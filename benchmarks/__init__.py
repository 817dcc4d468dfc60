"""Measurements of speed and memory, which the tests never time."""
