"""Stan text to a typed tree, with errors that point at the source."""
