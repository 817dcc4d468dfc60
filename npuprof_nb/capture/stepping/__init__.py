"""What ends a step, and the count of steps."""
