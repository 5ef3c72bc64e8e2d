"""A program with its data on a device: device selection, the fallback to a safer choice, and `explain`."""
