"""The ZeroMQ bus: messages, the broker, the actor loop, and sample delivery with repair."""
