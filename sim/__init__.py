"""Simulated and replayed sources."""
