"""The dependencies within a profile's steps: their critical path, and their replay with some work faster."""
