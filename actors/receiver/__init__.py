"""The receiver: sockets in, batches out."""
