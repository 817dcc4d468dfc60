"""What several formats make of their rows: nested events, flows and classified kernels."""
