"""The commands of the WebSocket API, in one module per feature."""
