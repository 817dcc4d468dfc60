"""The ranks of one job, from the small tables that each was reduced to."""
