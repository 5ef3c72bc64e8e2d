"""Recurrences: finds a loop's step, sets it apart from the rest of the loop, and finds whether steps compose."""
