"""Passes from IR to IR. Each keeps what a program computes, up to the order of its sums."""
