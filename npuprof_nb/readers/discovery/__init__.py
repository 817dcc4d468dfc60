"""From a path to the profiles under it: folders, archives, ranks and windows."""
