"""Functions that measure, build, cut and summarize containers."""
