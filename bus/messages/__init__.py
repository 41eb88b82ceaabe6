"""Every message on the bus, in one module per subject. The codec finds them automatically."""
