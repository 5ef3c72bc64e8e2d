"""How large and how deep a program may be. Past these it is refused with a `CompileError`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from stannite.support.errors import CompileError

MAX_SOURCE_CHARACTERS: Final = 5_000_000  # with everything that it includes
MAX_INCLUDE_DEPTH: Final = 32
MAX_INCLUDES: Final = 1_000
MAX_NESTING: Final = 128  # of brackets, braces, prefix operators and bodies of statements
MAX_FUNCTIONS: Final = 2_000
MAX_ARRAY_DIMS: Final = 32
MAX_TREE_DEPTH: Final = 2_000  # reached only by chains such as `a + b + ...` and `else if`

# Leaves ten Python frames for each level of the deepest tree, and room for the caller's own.
_RECURSION_LIMIT: Final = 10 * MAX_TREE_DEPTH + 5_000

_lock = threading.Lock()
_outer_limits: list[int] = []


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Lets a recursive walk reach the bottom of any checked tree."""
    # The limit is shared by all threads, so only the last one to leave restores the original.
    with _lock:
        _outer_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_RECURSION_LIMIT, _outer_limits[-1]))
    try:
        yield
    except RecursionError:
        raise CompileError(
            "The program's calls, blocks and expressions together are nested too deeply to compile.",
            hint="Shorten the longest chain of functions that call each other.",
        ) from None
    finally:
        with _lock:
            sys.setrecursionlimit(_outer_limits.pop())
