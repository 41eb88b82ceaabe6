"""Recordings: FileWriter files, their sidecars and their indexes."""
