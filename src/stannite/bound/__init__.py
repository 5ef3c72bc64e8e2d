"""A program with its data, on a device: which device, in which precision, and the loaded code."""
