"""Automatic differentiation, from IR to IR: `forward.py` is forward mode, and `gradient.py` is reverse mode."""
