"""Numerics on sampled signals. They open no socket and read no clock."""
