"""Back ends: they spell verified IR for a device and run it."""
