"""How the distributions here are named, and how they read arguments that may stand for many observations."""

from collections.abc import Callable

from stannite.ir.expr import Expr, Index
from stannite.library.registry import Implementation, Invocation, function
from stannite.library.structure import require_finite, require_match, require_simplex
from stannite.library.values import Tensor, require_same_shape, reusable, sum_over


def density(*stems: str) -> Callable[[Implementation], Implementation]:
    """Constants are kept, so the unnormalized form is the same function."""
    return function(*(f"{stem}_{suffix}" for stem in stems for suffix in ("lpdf", "lupdf")))


def mass(*stems: str) -> Callable[[Implementation], Implementation]:
    return function(*(f"{stem}_{suffix}" for stem in stems for suffix in ("lpmf", "lupmf")))


def observation_shape(call: Invocation, *shapes: Index) -> Index:
    """The count of observations that the arguments agree on. An empty shape stands for any count."""
    counted = [shape for shape in shapes if shape]
    for shape in counted[1:]:
        require_same_shape(call.builder, f"`{call.name}`: the lists of observations", counted[0], shape)
    return counted[0] if counted else ()


def shared_if_single(call: Invocation, vectors: Tensor, observations: Index) -> Tensor:
    """One vector that serves many observations is computed once."""
    return reusable(call.builder, vectors) if observations and len(vectors.shape) == 1 else vectors


def vector_at(vectors: Tensor, index: Index) -> Tensor:
    """An observation's vector, from an array of vectors or from one that stands for all."""
    part = vectors if len(vectors.shape) == 1 else vectors.part(*index)
    assert isinstance(part, Tensor)
    return part


def sum_observations(call: Invocation, shape: Index, term: Callable[[Index], Expr]) -> Expr:
    return sum_over(call.builder, shape, lambda *index: call.observe(term(index), index))


def predictor_rows(call: Invocation, predictors: Tensor, slopes: Tensor) -> Callable[[Index], Tensor]:
    """An observation's row of a regression's predictors, where one row may stand for all."""
    what = f"`{call.name}`: the number of predictors"
    require_match(call.builder, what, predictors.shape[-1], "the number of coefficients", slopes.shape[0])
    return lambda index: vector_at(predictors, index)


def checked_simplex(call: Invocation, name: str, value: Tensor) -> Tensor:
    value = reusable(call.builder, value)
    require_simplex(call.builder, f"`{call.name}`: the {name}", value)
    return value


def finite_logits(call: Invocation, logits: Tensor) -> Tensor:
    logits = reusable(call.builder, logits)
    require_finite(call.builder, f"`{call.name}`: the log odds", logits)
    return logits
