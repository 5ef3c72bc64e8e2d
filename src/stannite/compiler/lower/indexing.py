"""Stan's indexes, for reading and for assigning alike. Every index is checked before it is used."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stannite.ir.builder import Builder
from stannite.ir.expr import ONE, Expr, Index, select
from stannite.library.values import Tensor


class Range(NamedTuple):
    """From `lower` to `upper`, counted from 1; None is the end of the axis."""

    lower: Expr | None
    upper: Expr | None


Subscript = Expr | Tensor | Range


class Selection(NamedTuple):
    """The sizes of the axes that remain, and the way back from their index to the original's."""

    shape: Index
    locate: Callable[[Index], Index]


def _check(builder: Builder, name: str, position: Expr, size: Expr, unless: Expr | bool = False) -> None:
    text = f"index {{}} is out of range for {name}, where it must lie between 1 and {{}}"
    builder.check(((position >= 1) & (position <= size)) | unless, text, position, size, guard=True)


def _axis(
    builder: Builder, name: str, subscript: Subscript, size: Expr
) -> tuple[Expr | None, Callable[..., Expr]]:
    if isinstance(subscript, Expr):
        _check(builder, name, subscript, size)
        return None, lambda: subscript - 1
    if isinstance(subscript, Tensor):
        outer = builder.context
        with builder.loop(subscript.shape[0]) as entry:
            builder.context = (*outer, ("row", entry + 1))
            _check(builder, name, subscript[entry], size)
        builder.context = outer
        return subscript.shape[0], lambda entry: subscript[entry] - 1
    lower = ONE if subscript.lower is None else subscript.lower
    upper = size if subscript.upper is None else subscript.upper
    if lower is ONE and upper is size:
        return size, lambda entry: entry
    for end in (lower, upper):
        _check(builder, name, end, size, unless=upper < lower)
    return select(upper < lower, 0, upper - lower + 1), lambda entry: entry + lower - 1


def select_axes(builder: Builder, name: str, shape: Index, subscripts: Sequence[Subscript]) -> Selection:
    axes = [_axis(builder, name, subscript, size) for subscript, size in zip(subscripts, shape, strict=False)]

    def locate(index: Index) -> Index:
        digits = iter(index)
        leading = [position() if size is None else position(next(digits)) for size, position in axes]
        return (*leading, *digits)

    return Selection((*[size for size, _ in axes if size is not None], *shape[len(axes) :]), locate)
