"""Number formats, and the exact arithmetic of each matrix unit."""
