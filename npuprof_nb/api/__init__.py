"""The lazy facades that users hold: Profile, Diff and Cluster."""
