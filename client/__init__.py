"""The operations that involve several actors, shared by the gateway and `Hub`."""
