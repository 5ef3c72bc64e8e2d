"""The No-U-Turn sampler: a program in the loop IR, and the host's side of it."""
