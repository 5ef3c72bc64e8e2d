"""From a typed tree to a plan for a device: lower, optimize, differentiate, fuse and cut into stages."""
