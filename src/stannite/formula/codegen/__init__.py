"""From a model specification and a table to Stan programs and their data."""
