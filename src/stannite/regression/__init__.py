"""`brm`: a formula and a table go to the sampler as Stan text, and come back under brms's names."""

from stannite.postfit.criteria import loo_compare
from stannite.postfit.summaries import posterior_summary
from stannite.regression.fit import FormulaFit
from stannite.regression.fitting import brm, brm_multiple
from stannite.regression.settings import save_pars, threading

__all__ = ["FormulaFit", "brm", "brm_multiple", "loo_compare", "posterior_summary", "save_pars", "threading"]
