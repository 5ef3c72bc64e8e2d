"""One run of NUTS, from settings to draws."""

from stannite.inference.chains import Chains
from stannite.inference.density import Density
from stannite.inference.settings import Settings


def sample(density: Density, settings: Settings) -> Chains:
    raise NotImplementedError
