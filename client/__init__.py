"""Each operation that spans actors, written once."""
