"""The recorder: lossless FileWriter files."""
