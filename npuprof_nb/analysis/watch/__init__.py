"""What the step times of a watched run show: incidents, and the routine that is none."""
