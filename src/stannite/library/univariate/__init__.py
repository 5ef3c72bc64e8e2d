"""Distributions of one number. Each is a record, from which all of its Stan functions follow."""
