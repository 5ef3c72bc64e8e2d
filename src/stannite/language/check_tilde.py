"""`y ~ foo(...) T[lower, upper]`: finding the density, and the functions that truncation needs."""

from stannite.language import higher_order, hints, tree, types
from stannite.language.check_calls import function_names, is_function, resolve_call, try_resolve
from stannite.language.check_expressions import check_arguments, check_expression
from stannite.language.overloads import convert, show_types
from stannite.language.scope import CUMULATIVE_SUFFIXES, DENSITY_SUFFIXES, UNNORMALIZED_SUFFIXES, Scope
from stannite.language.types import INT, REAL
from stannite.support.errors import CompileError


def check_tilde(tilde: tree.Tilde, scope: Scope) -> tree.Tilde:
    stem = tilde.distribution
    names = [stem + suffix for suffix in DENSITY_SUFFIXES if is_function(stem + suffix, scope)]
    if not names:
        raise _unknown_distribution(tilde, scope)
    variate = check_expression(tilde.variate, scope)
    arguments = check_arguments(names[0], tilde.arguments, scope)
    # A user may define both `foo_lpdf` and `foo_lpmf`; the variate says which comes first.
    if types.scalar_of(variate.type) is INT:
        names.reverse()
    calls = [tree.Call(name, (variate, *arguments), True, span=tilde.span) for name in names]
    fitting = (call for call in calls if len(calls) > 1 and try_resolve(call, scope))
    density = resolve_call(next(fitting, calls[0]), scope)
    if density.name in higher_order.names():
        arguments = density.arguments[1:]
    truncation = tilde.truncation and _truncation(tilde.truncation, stem, density, arguments, scope)
    return tree.Tilde(variate, stem, arguments, truncation, density, span=tilde.span)


def _unknown_distribution(tilde: tree.Tilde, scope: Scope) -> CompileError:
    name = tilde.distribution
    stems = {known.rpartition("_")[0] for known in function_names(scope) if known.endswith(DENSITY_SUFFIXES)}
    suffixes = (*DENSITY_SUFFIXES, *UNNORMALIZED_SUFFIXES, *CUMULATIVE_SUFFIXES, "_rng", "_log")
    hint = hints.close_name(name, stems)
    if name.endswith(suffixes) and (stem := name.rpartition("_")[0]) in stems:
        hint = f"After `~` the name has no suffix: write `{stem}`."
    elif f"{name}_log" in scope.overloads:
        hint = (
            f"The suffix `_log` was removed from Stan. Rename `{name}_log` to `{name}_lpdf` or `{name}_lpmf`."
        )
    hint = hint or f"Define `{name}_lpdf` or `{name}_lpmf` in `functions`."
    return CompileError(f"There is no distribution `{name}`.", tilde.span, hint)


def _truncation(
    truncation: tree.Truncation,
    stem: str,
    density: tree.Call | tree.UserCall,
    arguments: tuple[tree.Expr, ...],
    scope: Scope,
) -> tree.Truncation | None:
    span = truncation.span
    is_discrete = density.name.endswith("_lpmf")

    def bound(expr: tree.Expr | None) -> tree.Expr | None:
        if expr is None:
            return None
        checked = check_expression(expr, scope)
        convert(checked, INT if is_discrete else REAL, f"A bound that truncates `{stem}`")
        return checked

    def cumulative(suffix: str, at: tree.Expr) -> tree.Call | tree.UserCall:
        call = tree.Call(stem + suffix, (at, *arguments), True, span=span)
        if resolved := try_resolve(call, scope):
            return resolved
        wanted = show_types([argument.type for argument in call.arguments])
        hint = f"Truncation needs both `{stem}_lcdf` and `{stem}_lccdf`."
        raise CompileError(f"`{stem}` cannot be truncated: there is no `{call.name}{wanted}`.", span, hint)

    lower, upper = bound(truncation.lower), bound(truncation.upper)
    below = lower
    if lower is not None and is_discrete:
        below = tree.Binary(
            "-", lower, tree.IntLiteral(1, type=INT, span=lower.span), type=INT, span=lower.span
        )
    at = below or upper
    if at is None:
        return None
    # Stan asks for both functions, whichever bounds are given.
    lcdf, lccdf = cumulative("_lcdf", at), cumulative("_lccdf", at)
    if upper is None:
        return tree.Truncation(lower, None, lccdf_at_lower=lccdf, span=span)
    if lower is None:
        return tree.Truncation(None, upper, lcdf_at_upper=lcdf, span=span)
    return tree.Truncation(
        lower,
        upper,
        lcdf_at_lower=lcdf,
        lcdf_at_upper=cumulative("_lcdf", upper),
        lccdf_at_lower=lccdf,
        lccdf_at_upper=cumulative("_lccdf", upper),
        span=span,
    )
