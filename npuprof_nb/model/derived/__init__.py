"""The tables that follow from other tables, for files that do not hold them."""
