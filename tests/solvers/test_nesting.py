"""Derivatives through a solver whose function holds another rule of its own, against closed forms and mpmath."""

import mpmath as mp
import numpy as np
import pytest

import stannite as st

INTEGRAND = "real x, real xc, array[] real p, data array[] real r, data array[] int i"


def gamma_p(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def gamma_quantile(a, p):
    return mp.findroot(lambda x: gamma_p(a, x) - p, 1)


# The functions, a term in the parameters `a` and `b`, and its exact value.
CASES = {
    "a factorization in a root": (
        "vector f(vector x, real a, real b) { return [singular_values([[x[1], 1], [0, a]])[1] - 3 - b]'; }",
        "solve_newton(f, [2]', a, b)[1]",
        lambda a, b: mp.sqrt((3 + b) ** 2 * (1 - 1 / ((3 + b) ** 2 - a**2))),
    ),
    "a weight of zero in a root": (
        """vector f(vector x, real a, real b) {
             vector[2] weights = [x[1], 0]';
             return [log_sum_exp(log(weights) + [a, 1]') - b]';
           }""",
        "solve_newton(f, [1]', a, b)[1]",
        lambda a, b: mp.exp(b - a),
    ),
    "a recursion in a large root": (
        """real raised(real x, int n) { return n ? x * raised(x, n - 1) : 1; }
           vector f(vector x, real a, real b) { return [raised(x[1] / 1e7, 3) * a - b]'; }""",
        "solve_newton(f, [1e7]', a, b)[1] / 1e7",
        lambda a, b: mp.cbrt(b / a),
    ),
    "dense algebra in a root": (
        """real g(real x) {
             matrix[40, 40] L = cholesky_decompose(add_diag(rep_matrix(1, 40, 40), x));
             return sum(mdivide_left_tri_low(L, L * L') * L');
           }
           vector f(vector x, real a, real b) { return [g(x[1]) / g(1) - 1 - a * b]'; }""",
        "solve_newton(f, [1]', a, b)[1]",
        lambda a, b: mp.findroot(lambda x: squared_factor(x) / squared_factor(1) - 1 - a * b, 2),
    ),
    "an integral with data in a root": (
        f"""real g({INTEGRAND}) {{ return gamma_p(p[1], r[1]) * x; }}
            vector f(vector x, data array[] real r, real a, real b) {{
              return [integrate_1d(g, 0, x[1], {{a}}, r, {{0}}) - b]';
            }}
            real again(int n, data array[] real r, real a, real b) {{
              return n ? again(n - 1, r, a, b) : solve_newton(f, [1]', r, a, b)[1];
            }}""",
        "again(1, {2.0}, a, b)",
        lambda a, b: mp.sqrt(2 * b / gamma_p(a, 2)),
    ),
    "a root in an integral": (
        f"""vector f(vector x, real a, real p) {{ return [gamma_p(a, exp(x[1])) - p]'; }}
            real g({INTEGRAND}) {{ return exp(solve_newton(f, [0]', p[1], x)[1]); }}""",
        "integrate_1d(g, 0.2, b, {a}, {0.0}, {0})",
        lambda a, b: a * (gamma_p(a + 1, gamma_quantile(a, b)) - gamma_p(a + 1, gamma_quantile(a, 0.2))),
    ),
    "a series in a recursion in a stiff equation": (
        """real g(real a, int n) { return n ? g(a, n - 1) : gamma_p(a, 2); }
           vector f(real t, vector y, real a) { return -g(a, 2) * square(y); }""",
        "ode_bdf(f, [1]', 0, {b}, a)[1, 1]",
        lambda a, b: 1 / (1 + gamma_p(a, 2) * b),
    ),
}


def squared_factor(x):
    """The sum of the elements of L' L', where L L' is a 40 by 40 matrix of ones with x added to its diagonal."""
    below = [x / (x + j) / mp.sqrt(x + x / (x + j)) for j in range(40)]
    diagonal = [mp.sqrt(x + x / (x + j)) for j in range(40)]
    return sum((diagonal[j] + (39 - j) * below[j]) * (diagonal[j] + sum(below[:j])) for j in range(40))


@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient(case):
    functions, term, exact = CASES[case]
    code = f"functions {{ {functions} }} parameters {{ real a; real b; }} model {{ target += {term}; }}"
    point = (1.3, 0.6)
    value, gradient = st.Model(code=code).bind(device="cpu").log_density_gradient(point)
    assert value == pytest.approx(float(exact(*point)), rel=1e-9)
    slopes = [float(mp.diff(exact, point, order)) for order in np.eye(2, dtype=int).tolist()]
    assert gradient == pytest.approx(slopes, rel=1e-8)
