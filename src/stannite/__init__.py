"""Bayesian regression and Stan programs on any GPU, with no C++ toolchain."""
