"""What holds the memory, what leaks, and why a request failed.

`books` makes one `Ledger` of a snapshot or of a profiler's records, and the other analyses read only that.
"""
