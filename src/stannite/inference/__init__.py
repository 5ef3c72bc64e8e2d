"""Draws from a density: NUTS with its warm-up, and the running of chains."""

from stannite.inference.chains import Chains, Rejections, Seconds, Statistics
from stannite.inference.density import Density
from stannite.inference.sampling import sample
from stannite.inference.settings import Metric, Settings

__all__ = ["Chains", "Density", "Metric", "Rejections", "Seconds", "Settings", "Statistics", "sample"]
