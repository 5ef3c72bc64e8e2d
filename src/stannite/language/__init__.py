"""Stan text to a typed tree, with errors that point at the source."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from stannite.language.checker import check
from stannite.language.lexer import tokenize
from stannite.language.limits import deep_recursion
from stannite.language.parser import parse
from stannite.language.tree import Program
from stannite.support.errors import Source

__all__ = ["Program", "deep_recursion", "load"]


def load(source: Source, include_paths: Sequence[str | PathLike[str]] = ()) -> Program:
    """Parses and checks a Stan program, or raises `CompileError`.

    `#include` looks only in `include_paths`, in order.
    """
    tokens, sources = tokenize(source, [Path(folder) for folder in include_paths])
    with deep_recursion():
        return replace(check(parse(tokens)), sources=sources)
