"""The generalized hypergeometric function, by its series."""

from typing import Final

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, fabs, floor, is_finite
from stannite.ir.expr import Expr, maximum, minimum, real, select
from stannite.library.registry import Invocation, function
from stannite.library.structure import require_finite, require_match
from stannite.library.values import Tensor, reusable

_NEGLIGIBLE: Final = 1e-18
_MOST_TERMS: Final = 200_000


def _first_zero(builder: Builder, parameters: Tensor) -> Expr:
    """The least `n` at which some `parameter + n` is zero; infinite if there is none."""
    least = builder.cell(INFINITY, "least")
    with builder.loop(parameters.size) as i:
        value = real(parameters[i])
        least.set(minimum(least.get(), select((value <= 0) & value.eq(floor(value)), -value, INFINITY)))
    return least.get()


@function("hypergeometric_pFq", "hypergeometric_3F2")
def hypergeometric(call: Invocation, above: Tensor, below: Tensor, z: Expr) -> Expr:
    builder, name, z = call.builder, f"`{call.name}`", real(z)
    above, below = reusable(builder, above), reusable(builder, below)
    if call.name == "hypergeometric_3F2":
        require_match(builder, f"{name}: the number of upper parameters", above.size, "that in its name", 3)
        require_match(builder, f"{name}: the number of lower parameters", below.size, "that in its name", 2)
    for argument in (above, below, z):
        require_finite(builder, f"{name}: each argument", argument)
    last, pole = _first_zero(builder, above), _first_zero(builder, below)
    builder.check(last <= pole, f"{name}: the lower parameter {{}} makes a term infinite", -pole)
    excess = builder.total(below.size, below.__getitem__) - builder.total(above.size, above.__getitem__)
    balanced = above.size.eq(below.size + 1)
    on_circle = balanced & fabs(z).eq(1) & (excess > 0)
    converges = (
        is_finite(last) | z.eq(0) | (above.size <= below.size) | (balanced & (fabs(z) < 1)) | on_circle
    )
    builder.check(converges, f"{name}: the series does not converge at {{}}", z)

    # Small terms may grow again until every lower parameter has turned positive.
    settled = builder.cell(0.0, "settled")
    with builder.loop(below.size) as i:
        settled.set(maximum(settled.get(), -below[i]))
    term, total, terms = builder.cell(1.0, "term"), builder.cell(1.0, "sum"), builder.cell(0, "terms")
    with builder.when(pole > 0), builder.repeat() as repetition:
        n = terms.get()
        ratio = builder.cell(z / (n + 1), "ratio")
        with builder.loop(above.size) as i:
            ratio.set(ratio.get() * (above[i] + n))
        with builder.loop(below.size) as i:
            ratio.set(ratio.get() / (below[i] + n))
        latest = term.get() * ratio.get()
        term.set(latest)
        total.add(latest)
        terms.set(n + 1)
        matters = (fabs(latest) > _NEGLIGIBLE * fabs(total.get())) | (n < settled.get())
        repetition.again = matters & latest.ne(0) & (n + 1 < pole) & (n + 1 < _MOST_TERMS)
    count = terms.get()
    builder.check((count < _MOST_TERMS) | on_circle, f"{name}: the series converges too slowly at {{}}", z)
    # On the unit circle the terms fall only as a power, so what is left is estimated from the last one.
    left = select(z > 0, count / excess, -0.5) * term.get()
    return total.get() + select(on_circle & ~is_finite(last), left, 0.0)
