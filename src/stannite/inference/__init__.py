"""Algorithms on a density: NUTS with its warm-up, the running of chains, optimizers and approximations."""

from stannite.inference.settings import Metric, Settings

__all__ = ["Metric", "Settings"]
