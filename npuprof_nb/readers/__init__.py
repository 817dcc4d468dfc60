"""Files in, canonical tables out: one module per format, and the helpers that they share."""
