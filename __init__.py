"""A shared oscilloscope for MARTe2 signal streams."""
