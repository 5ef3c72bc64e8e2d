"""The right side of a formula: predictors and their terms."""
