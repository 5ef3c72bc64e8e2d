"""Draws, their diagnostics and summaries, and saved fits.

Whoever samples calls `preload_diagnostics()` as the chains start, builds a `Fit`, and passes it to
`raise_warnings` once.
"""

from stannite.results.diagnostics import preload_diagnostics
from stannite.results.fit import Fit, raise_warnings
from stannite.results.info import Info

__all__ = ["Fit", "Info", "preload_diagnostics", "raise_warnings"]
