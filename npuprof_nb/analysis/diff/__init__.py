"""Two profiles compared, per step. A ratio is always the profile over its baseline."""
