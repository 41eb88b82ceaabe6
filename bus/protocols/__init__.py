"""One module for each protocol that a source can speak. bus/sources.py lists them."""
