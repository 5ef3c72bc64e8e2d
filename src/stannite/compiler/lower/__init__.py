"""Turns a typed Stan program into IR, literally: the passes that follow make it fast."""
