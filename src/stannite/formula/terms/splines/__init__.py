"""Spline bases and their mixed-model form, as numbers: nothing here knows of formulas or of Stan."""
