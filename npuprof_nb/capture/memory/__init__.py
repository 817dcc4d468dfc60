"""What the kit records of memory by itself, beside a profiler's window or the allocator's history."""
