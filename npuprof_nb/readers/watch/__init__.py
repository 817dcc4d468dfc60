"""The logs of a watched run: their lines, one file as it grows, and a folder of them."""
