"""Finds a mode of a density."""
