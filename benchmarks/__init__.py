"""Speed and memory, which the tests never time."""
