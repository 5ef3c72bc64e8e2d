"""The left side of a formula: families, addition terms and likelihoods."""
