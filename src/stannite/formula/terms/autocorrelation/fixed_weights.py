"""`sar` and `fcor`: structures over all the rows at once, from a matrix that the user gives."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum
from stannite.formula.priors.slots import slot
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.autocorrelation.series import Series
from stannite.formula.terms.autocorrelation.structures import Structure
from stannite.formula.terms.context import Arguments, Coefficient, Context, matrix_error, matrix_over_rows

_FIXED_MEASURE: Final = """
    vector[<N>] whitened = <whitener> * scaled[1:<N>];
    squares[1] = dot_self(whitened);
    log_det[1] = -2 * sum(log(diagonal(<whitener>)));
"""
_SPATIAL_MEASURE: Final = """
    squares[1] = dot_self(scaled);
    log_det[1] = -sum(log(square(1 - <rho> * <eigen>[1]) + square(<rho> * <eigen>[2])));
"""
_SPATIAL_WHITENER: Final = """
    matrix[<N>, <N>] <whitener> = add_diag(-<rho> * <W>, 1);
    vector[<N>] whitened = scaled[1:<N>];
"""
# Only the precision of the hidden rows is factorized. `reach` spans what they can change in `whitened`.
_WITHOUT_HIDDEN: Final = """
    matrix[<N>, <H>] columns = <whitener>[:, <hidden>];
    matrix[<H>, <H>] factor = cholesky_decompose(crossprod(columns));
    matrix[<H>, <N>] reach = mdivide_left_tri_low(factor, columns');
    vector[<H>] reached = reach * whitened;
    vector[<N>] rest = whitened - reach' * reached;
    squares[1] = dot_self(rest);
    log_det[1] += 2 * sum(log(diagonal(factor)));
"""
_CONDITION: Final = """
    matrix[<H>, <H>] inverse_factor = mdivide_left_tri_low(factor, identity_matrix(<H>));
    variance = inv((columns_dot_self(<whitener>) - columns_dot_self(reach * <whitener>))');
    gap = variance .* (<whitener>' * rest);
    variance[<hidden>] = columns_dot_self(inverse_factor)';
    gap[<hidden>] = inverse_factor' * reached;
"""
_SPREAD: Final = "add_diag(-<rho> * <W>, 1) \\ "


def fixed_covariance(arguments: Arguments, context: Context) -> Structure:
    def whitener(rows: Rows) -> NDArray[np.float64]:
        from scipy.linalg import solve_triangular

        try:
            root = np.linalg.cholesky(matrix_over_rows(arguments, rows, symmetric=True).toarray())
        except np.linalg.LinAlgError:
            raise matrix_error(arguments, "must be positive definite") from None
        return np.asarray(solve_triangular(root, np.eye(len(root)), lower=True))

    scope, name = context.scope, context.scope.name("Wfcor")
    datum = Datum(
        name, f"matrix[{scope.rows}, {scope.rows}]", whitener, "inverse of the covariance's Cholesky factor"
    )
    color = "colored = mdivide_left_tri_low(<whitener>, white[1:<N>]);"
    series = Series(None, (), scope)
    measures = _FIXED_MEASURE, _FIXED_MEASURE + _WITHOUT_HIDDEN
    return Structure(series, *measures, _CONDITION, color, names={"whitener": name}, data=[datum])


def simultaneous_autoregression(arguments: Arguments, context: Context) -> tuple[Coefficient, Structure]:
    def weights(rows: Rows) -> NDArray[np.float64]:
        return np.asarray(matrix_over_rows(arguments, rows, symmetric=False).toarray())

    def eigenvalues(rows: Rows) -> NDArray[np.float64]:
        values = rows.once(arguments.call, lambda: np.linalg.eigvals(weights(rows)))
        return np.array([values.real, values.imag])

    scope, kind = context.scope, arguments.choice("type", ["lag", "error"])
    if "sigma" in context.likelihood.plans:
        raise arguments.error("M", "cannot be used with a formula for `sigma`")
    names = {"rho": scope.name(f"{kind}sar"), "W": scope.name("Msar"), "eigen": scope.name("eigenMsar")}
    data = [
        Datum(names["W"], f"matrix[{scope.rows}, {scope.rows}]", weights, "spatial weights"),
        Datum(
            names["eigen"],
            f"array[2] vector[{scope.rows}]",
            eigenvalues,
            "real and imaginary parts of eigenvalues",
        ),
    ]
    least, greatest = context.learn(
        "sar", lambda: np.sort(eigenvalues(context.rows)[0])[[0, -1]].round(12).tolist()
    )
    if not least < 0 < greatest:
        raise matrix_error(arguments, "must have both a negative and a positive eigenvalue")
    # brms takes the eigenvalues themselves as bounds. Their inverses are where the likelihood ends.
    bounds = slot(lower=max(least, 1 / least), upper=min(greatest, 1 / greatest))
    lagged = "<Y>" if kind == "lag" else "(<Y> - <mu>)"
    return Coefficient(f"{kind}sar", scope, bounds, "spatial dependence"), Structure(
        Series(None, (), scope),
        _SPATIAL_MEASURE,
        _SPATIAL_MEASURE + _SPATIAL_WHITENER + _WITHOUT_HIDDEN,
        _CONDITION,
        color=f"colored = {_SPREAD}white[1:<N>];",
        names=names | {"whitener": "whitener"},
        data=data,
        scaled=f"(<Y> - <mu> - <rho> * (<W> * {lagged})) ./ <sigma>",
        mean=f"({_SPREAD}<mu>)" if kind == "lag" else "<mu>",
    )
