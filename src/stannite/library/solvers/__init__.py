"""Numerical methods that take a user's function: differential equations, roots and integrals.

Each searches behind `stop_gradient`, which leaves nothing on the tape, and then repeats only what it accepted on
the real arguments. So a trial that overflowed never reaches the gradient.
"""
