"""Pages, each of which renders as text, as a cell's HTML or as a report."""
