"""What any program needs: safe writing, progress, logging and workers."""
