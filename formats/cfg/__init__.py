"""MARTe2's configuration files."""
