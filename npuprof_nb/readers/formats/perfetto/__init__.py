"""The kit's own trace for Perfetto."""
