"""The commands, the configuration, and starting and supervising actors."""
