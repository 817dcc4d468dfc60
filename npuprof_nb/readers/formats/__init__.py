"""One module or folder for each format. Each has a `FORMAT`, which the registry lists."""
