"""Translates the WebSocket API to client calls, and serves the scope."""
