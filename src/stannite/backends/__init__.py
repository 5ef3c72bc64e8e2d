"""Back ends: they emit verified IR as code for a device, and run it."""
