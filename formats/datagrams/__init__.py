"""The datagrams that sources send."""
