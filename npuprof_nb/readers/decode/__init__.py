"""From bytes to columns: delimited text, workbooks, traces and databases."""
