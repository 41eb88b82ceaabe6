"""The actors. Each owns its state and meets the others only on the bus."""
