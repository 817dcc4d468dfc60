"""Writes the simulated sample profiles. It uses only the standard library, and none of the kit's code."""
