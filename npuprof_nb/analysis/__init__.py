"""Pure functions from canonical tables to DataFrames."""
