"""Runs each algorithm on a model: from the user's arguments, through `inference`, to a result."""

from stannite.sampling.nuts import run
from stannite.sampling.resuming import draws_so_far, resume

__all__ = ["draws_so_far", "resume", "run"]
