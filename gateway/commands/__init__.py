"""The commands of the WebSocket API, one module a feature."""
