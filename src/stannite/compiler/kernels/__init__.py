"""Groups a plan's stages into kernels, and spreads their tasks over work-items."""
