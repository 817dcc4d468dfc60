"""Text, HTML and plots. They are handed figures, and compute none."""
