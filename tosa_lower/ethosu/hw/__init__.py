"""Facts about the hardware, each stated once."""
