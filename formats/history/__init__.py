"""History files."""
