"""Terms that are written as calls, and have parameters of their own."""

from collections.abc import Mapping
from typing import Final

from stannite.formula.components import SpecialKind
from stannite.formula.terms.autocorrelation import AUTOCORRELATION, AUTOCORRELATION_ARGUMENTS
from stannite.formula.terms.category_specific import CATEGORY_FUNCTIONS, CATEGORY_SPECIFIC
from stannite.formula.terms.gp import PROCESSES
from stannite.formula.terms.latent_products import LATENT_ARGUMENTS, LATENT_PRODUCTS
from stannite.formula.terms.smooths import SMOOTH_FUNCTIONS, SMOOTHS

# Calls that map to one kind are built together.
SPECIAL_KINDS: Final[Mapping[str, SpecialKind]] = {
    **dict.fromkeys(SMOOTH_FUNCTIONS, SMOOTHS),
    "gp": PROCESSES,
    **dict.fromkeys(LATENT_ARGUMENTS, LATENT_PRODUCTS),
    **dict.fromkeys(CATEGORY_FUNCTIONS, CATEGORY_SPECIFIC),
    **dict.fromkeys(AUTOCORRELATION_ARGUMENTS, AUTOCORRELATION),
}
