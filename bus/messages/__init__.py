"""Every message on the bus, one module a subject. The codec finds them all by itself."""
