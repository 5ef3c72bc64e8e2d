"""Priors: as users state them, matched to parameters, and as Stan text."""
