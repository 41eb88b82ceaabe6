"""Exports to CSV and HDF5."""
