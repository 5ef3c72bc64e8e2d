"""The public calls: `Model`, `Target`, `brm` and `load`. Each turns its arguments into typed options for `runs`."""
