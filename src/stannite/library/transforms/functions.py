"""The constraints as functions: `*_constrain`, `*_jacobian` and `*_unconstrain`."""

from collections.abc import Callable
from typing import Final

from stannite.ir.expr import Expr, Index, real
from stannite.language import types
from stannite.language.tree import ConstraintKind
from stannite.library import bounds
from stannite.library.registry import Invocation, function
from stannite.library.structure import checked_size, require_finite, require_positive
from stannite.library.transforms import TRANSFORMS
from stannite.library.transforms.base import Jacobian, Transform
from stannite.library.values import Tensor, each, in_memory, require_same_shape, reusable, snapshot

_ELEMENTWISE: Final = ("lower_bound", "upper_bound", "lower_upper_bound", "offset_multiplier")
_SHAPED: Final = {
    "ordered": ConstraintKind.ORDERED,
    "positive_ordered": ConstraintKind.POSITIVE_ORDERED,
    "simplex": ConstraintKind.SIMPLEX,
    "unit_vector": ConstraintKind.UNIT_VECTOR,
    "sum_to_zero": ConstraintKind.SUM_TO_ZERO_VECTOR,
    "stochastic_row": ConstraintKind.ROW_STOCHASTIC_MATRIX,
    "stochastic_column": ConstraintKind.COLUMN_STOCHASTIC_MATRIX,
    "cholesky_factor_corr": ConstraintKind.CHOLESKY_FACTOR_CORR,
    "cholesky_factor_cov": ConstraintKind.CHOLESKY_FACTOR_COV,
    "corr_matrix": ConstraintKind.CORR_MATRIX,
    "cov_matrix": ConstraintKind.COV_MATRIX,
}
# How much longer each axis of the value is than that of the free value. Any other kind is told its size.
_GROWTH: Final = {
    "simplex": (1,),
    "sum_to_zero": (1, 1),
    "stochastic_row": (0, 1),
    "stochastic_column": (1, 0),
}


def _stem(call: Invocation) -> str:
    return call.name.rpartition("_")[0]


def _jacobian(call: Invocation) -> Jacobian:
    return call.jacobian if call.name.endswith("_jacobian") else lambda _: None


def _checked_limits(call: Invocation, limits: tuple[Expr, ...]) -> tuple[Expr | None, Expr | None]:
    """The lower and upper bound, or the offset and multiplier."""
    stem, limits = _stem(call), tuple(map(real, limits))
    if len(limits) == 1:
        return (limits[0], None) if stem == "lower_bound" else (None, limits[0])
    first, second = limits
    if stem == "offset_multiplier":
        require_finite(call.builder, f"`{call.name}`: the offset", first)
        require_positive(call.builder, f"`{call.name}`: the multiplier", second)
    else:
        text = f"`{call.name}`: the lower bound, {{}}, must be below the upper bound, {{}}"
        call.builder.check(first < second, text, first, second)
    return first, second


@function(*(f"{stem}_{suffix}" for stem in _ELEMENTWISE for suffix in ("constrain", "jacobian")))
def constrain_elements(call: Invocation, *arguments: Expr | Tensor) -> Expr | Tensor:
    constrain = bounds.constrain_affine if _stem(call) == "offset_multiplier" else bounds.constrain_bounded

    def element(free: Expr, *limits: Expr) -> Expr:
        value, log_jacobian = constrain(real(free), *_checked_limits(call, limits))
        _jacobian(call)(log_jacobian)
        return value

    return snapshot(call.builder, call.map(element, *arguments))


@function(*(f"{stem}_unconstrain" for stem in _ELEMENTWISE))
def unconstrain_elements(call: Invocation, *arguments: Expr | Tensor) -> Expr | Tensor:
    def element(value: Expr, *limits: Expr) -> Expr:
        first, second = _checked_limits(call, limits)
        if _stem(call) == "offset_multiplier":
            return bounds.unconstrain_affine(value, first, second)
        text = f"`{call.name}`: the value must be at {{}} {{{{}}}}, but is {{{{}}}}"
        if first is not None:
            call.builder.check(value >= first, text.format("least"), first, value)
        if second is not None:
            call.builder.check(value <= second, text.format("most"), second, value)
        return bounds.unconstrain_bounded(value, first, second)

    return snapshot(call.builder, call.map(element, *arguments))


def _transform(call: Invocation) -> Transform:
    if _stem(call) == "sum_to_zero" and types.without_arrays(call.result) is types.MATRIX:
        return TRANSFORMS[ConstraintKind.SUM_TO_ZERO_MATRIX]
    return TRANSFORMS[_SHAPED[_stem(call)]]


def _over_arrays(call: Invocation, value: Tensor, shape: Index, mapped: Callable[[Tensor], Tensor]) -> Tensor:
    builder, outer_shape = call.builder, value.shape[: types.array_dims(value.type)]
    value = reusable(builder, value)
    result = builder.array(outer_shape + shape, name=_stem(call))
    with each(builder, outer_shape) as outer:
        part = value.part(*outer)
        assert isinstance(part, Tensor)
        image = mapped(part)
        with each(builder, shape) as inner:
            result[outer + inner] = image[inner]
    return in_memory(builder, call.result, result.buffer)


@function(*(f"{stem}_{suffix}" for stem in _SHAPED for suffix in ("constrain", "jacobian")))
def constrain_shaped(call: Invocation, free: Tensor, *sizes: Expr) -> Tensor:
    builder, transform, free_shape = call.builder, _transform(call), free.shape[types.array_dims(free.type) :]
    if sizes:
        shape = tuple(
            checked_size(builder, f"`{call.name}`: the size", size) for size in (sizes[0], sizes[-1])
        )
        what = f"`{call.name}`: the vector and the free values of such a matrix"
        require_same_shape(builder, what, free_shape, transform.free_shape(shape))
    else:
        shape = tuple(
            size + more for size, more in zip(free_shape, _GROWTH.get(_stem(call), (0,)), strict=False)
        )
    return _over_arrays(
        call, free, shape, lambda part: transform.constrain(builder, part, shape, _jacobian(call))
    )


@function(*(f"{stem}_unconstrain" for stem in _SHAPED))
def unconstrain_shaped(call: Invocation, value: Tensor) -> Tensor:
    transform = _transform(call)

    def freed(part: Tensor) -> Tensor:
        transform.require(call.builder, f"`{call.name}`: the argument", part)
        return transform.unconstrain(call.builder, part)

    return _over_arrays(call, value, transform.free_shape(value.shape[types.array_dims(value.type) :]), freed)
