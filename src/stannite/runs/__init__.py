"""Runs each algorithm on a model: from typed options, through `inference`, to the contents of a result."""
