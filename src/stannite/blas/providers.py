"""What each library must offer. The checks, and the cases with nothing to multiply, come before it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]


class LoadedProduct(NamedTuple):
    """Operands that lie where the library wants them. `run` computes and waits; `fetch` brings the result back."""

    run: Callable[[], object]
    fetch: Callable[[], Array]


class Provider(Protocol):
    processor: str
    device_name: str

    def gemm(self, a: Array, b: Array, alpha: float, start: Array | None) -> LoadedProduct:
        """alpha a b + start. The operands are contiguous, in either order; `start` is column-major and spare."""

    def syrk(self, x: Array) -> LoadedProduct:
        """At least the lower triangle of x'x."""


def stored(operand: Array) -> tuple[Array, bool]:
    """As a column-major library sees it, with no copy, and whether that is its transpose."""
    return (operand, False) if operand.flags.f_contiguous else (operand.T, True)
