"""The registry, which keeps the plan."""
