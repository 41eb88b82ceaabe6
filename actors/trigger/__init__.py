"""The trigger: detects events and names the window to capture."""
