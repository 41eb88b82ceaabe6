"""The store: recent samples in memory, held captures, and every read of them."""
