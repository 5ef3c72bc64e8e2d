"""R's expressions and formula algebra: their trees, and their values on a table."""
