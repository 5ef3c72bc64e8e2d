"""The user's tables: files, columns, factors and dates."""
