"""`brm`: a formula and a table go to the sampler as Stan text, and come back under brms's names."""

from stannite.regression.fit import FormulaFit
from stannite.regression.fitting import brm
from stannite.regression.settings import threading

__all__ = ["FormulaFit", "brm", "threading"]
