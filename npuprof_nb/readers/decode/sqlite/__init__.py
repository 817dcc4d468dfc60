"""Whole columns of a SQLite table, taken from the file's pages with NumPy, so that no row becomes a Python object.

The file format is described in https://www.sqlite.org/fileformat2.html. This is a short cut for `Database`: whatever
it does not expect, be it damage or only an unusual value, raises `UnusualTableError`, and SQLite then reads the table.
"""
