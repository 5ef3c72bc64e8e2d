"""Special functions, written in the IR so that they vectorize and agree across back ends."""

from stannite.library.special.gamma import digamma, lbeta, lchoose, lgamma, log_rising_factorial, trigamma
from stannite.library.special.logistic import (
    inv_logit,
    log1m,
    log1m_exp,
    log1m_inv_logit,
    log1p_exp,
    log_diff_exp,
    log_inv_logit,
    log_sum_exp,
    logit,
    multiply_log,
    tanh,
)

__all__ = [
    "digamma",
    "inv_logit",
    "lbeta",
    "lchoose",
    "lgamma",
    "log1m",
    "log1m_exp",
    "log1m_inv_logit",
    "log1p_exp",
    "log_diff_exp",
    "log_inv_logit",
    "log_rising_factorial",
    "log_sum_exp",
    "logit",
    "multiply_log",
    "tanh",
    "trigamma",
]
