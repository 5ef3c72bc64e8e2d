"""A solver in each row: no tape, nothing on the host, and the value and gradient of a closed form or of SciPy."""

import numpy as np
import pytest
from compiler.oracles import Case, Rejected, assert_gradient_is_right, assert_same
from scipy.linalg import expm
from scipy.optimize import brentq

from stannite.ir.stmt import Push, walk

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")

N, T = 9, 3
RANDOM = np.random.default_rng(1)
TIMES = np.cumsum(RANDOM.uniform(0.3, 1.5, (N, T)), axis=1)
COUNTS = RANDOM.integers(1, T + 1, N)
DATA = {"N": N, "T": T, "D": 2, "times": TIMES, "counts": COUNTS, "w": RANDOM.uniform(0.5, 2, N)}
POINT = RANDOM.uniform(-0.4, 0.4, N + 1)
BLOCKS = """
data { int N, T, D; array[N, T] real times; array[N] int<upper=T> counts; array[N] real w; }
parameters { vector[N] a; real b; }
"""


def flows(a, b):
    return np.array([[-np.exp(a), 0], [np.exp(a), -np.exp(b)]])


def one_dose(n, a, b):
    return sum((expm(flows(a, b) * t) @ [DATA["w"][n], np.exp(b)])[1] for t in TIMES[n, : COUNTS[n]])


def many_doses(n, a, b):
    state, total = np.zeros(2), 0
    for gap in np.diff(TIMES[n], prepend=0):
        state = expm(flows(a, b) * gap) @ (state + np.array([DATA["w"][n], 0]))
        total += np.log(state[1])
    return total


def fast_exchange(n, a, b):
    there, back = 1000 ** DATA["w"][n] / 100 * np.exp(a), np.exp(b)
    return np.log((back + there * np.exp(-there - back)) / (there + back))


def iterations(n, a, b):
    root = brentq(lambda x: x**3 + np.exp(a) * x - DATA["w"][n], 0, 3, xtol=1e-15)
    return root * np.expm1((b + 1) * root) / (b + 1)


# The functions, what follows the parameters, and one row's term.
PROGRAMS = {
    "times of each row's own, in a function, with sizes from the data": (
        """vector f(real t, vector y, vector k) {
             vector[rows(y)] rate = -k .* y;
             for (j in 2:rows(y)) rate[j] += k[j - 1] * y[j - 1];
             return rate;
           }
           real exposure(int D, real dose, array[] real ts, vector k) {
             vector[D] start = rep_vector(k[D], D);
             start[1] = dose;
             return sum(ode_ckrk_tol(f, start, 0, ts, 1e-9, 1e-9, 1000, k)[:, D]);
           }""",
        "model { for (n in 1:N) target += exposure(D, w[n], times[n, 1:counts[n]], exp([a[n], b]')); }",
        one_dose,
    ),
    "a solve for each dose, in transformed parameters": (
        """array[] real f(real t, array[] real y, array[] real k, array[] real r, array[] int i) {
             return {-k[1] * y[1], k[1] * y[1] - k[2] * y[2]};
           }""",
        """transformed parameters {
             matrix[N, T] level;
             for (n in 1:N) {
               array[2] real y = {0, 0};
               for (t in 1:T) {
                 y[1] += w[n];
                 y = integrate_ode_rk45(f, y, t == 1 ? 0 : times[n, t - 1], {times[n, t]}, exp({a[n], b}),
                                        {0.0}, {0}, 1e-9, 1e-9, 1000)[1];
                 level[n, t] = y[2];
               }
             }
           }
           model { target += sum(log(level)); }""",
        many_doses,
    ),
    "an exponential for each dose": (
        "",
        """model {
             for (n in 1:N) {
               matrix[2, 2] K = [[-exp(a[n]), 0], [exp(a[n]), -exp(b)]];
               vector[2] y = [0, 0]';
               for (t in 1:T) {
                 y = matrix_exp(K * (times[n, t] - (t == 1 ? 0 : times[n, t - 1]))) * (y + [w[n], 0]');
                 target += log(y[2]);
               }
             }
           }""",
        many_doses,
    ),
    "exponentials with few and with many squarings": (
        "",
        """model {
             for (n in 1:N) {
               real there = 1000 ^ w[n] / 100 * exp(a[n]);
               target += log(matrix_exp_multiply([[-there, exp(b)], [there, -exp(b)]], [[1], [0]])[1, 1]);
             }
           }""",
        fast_exchange,
    ),
    "a root, an iteration and an integral": (
        """vector f(vector x, real p, real q) { return x ^ 3 + p * x - q; }
           real g(real x, real xc, array[] real p, array[] real r, array[] int i) { return exp(p[1] * x); }
           real newton(real p, real q) {
             real x = q;
             int k = 0;
             while (1) {
               real change = (x ^ 3 + p * x - q) / (3 * x ^ 2 + p);
               x -= change;
               k += 1;
               if (abs(change) < 1e-13) break;
               if (k > 50) reject("no root");
             }
             return x;
           }""",
        """model {
             for (n in 1:N)
               target += solve_newton(f, [1]', exp(a[n]), w[n])[1]
                         * integrate_1d(g, 0, newton(exp(a[n]), w[n]), {b + 1}, {0.0}, {0});
           }""",
        iterations,
    ),
}


def has_tape(case):
    return any(isinstance(stmt, Push) for stmt in walk(case.plan().program.body))


@pytest.mark.parametrize(
    ("name", "on_device"), [(name, number in (0, 4)) for number, name in enumerate(PROGRAMS)]
)
def test_rows_run_side_by_side(name, on_device, request):
    functions, rest, term = PROGRAMS[name]
    case = Case(f"functions {{ {functions} }} {BLOCKS} {rest}", DATA)
    assert not has_tape(case) and not any(stage.on_host for stage in case.plan(for_device=True).stages)
    value, gradient = case.compiled(POINT, threads=(1, 2))
    if on_device:
        assert_same(case.compiled(POINT, request.getfixturevalue("opencl_device")), (value, gradient), 1e-7)
    *own, shared = POINT

    def terms(by_own, by_shared):
        return np.array([term(n, a + by_own, shared + by_shared) for n, a in enumerate(own)])

    assert value == pytest.approx(terms(0, 0).sum(), rel=1e-8)
    slopes = [*(terms(1e-5, 0) - terms(-1e-5, 0)), np.sum(terms(0, 1e-5) - terms(0, -1e-5))]
    assert gradient == pytest.approx(np.divide(slopes, 2e-5), rel=1e-6, abs=1e-7)


def test_a_row_that_fails_rejects_with_its_message(device):
    code = """
    functions { vector f(real t, vector y, real k) { return k * square(y); } }
    data { int N; }
    parameters { vector[N] k; }
    model { for (n in 1:N) target += ode_rk45_tol(f, [1]', 0, {1}, 1e-6, 1e-6, 30, k[n])[1, 1]; }"""
    point = np.where(np.arange(N) == 3, 2, 0.5)
    with pytest.raises(Rejected, match="steps, the most allowed, did not reach"):
        Case(code, {"N": N}).compiled(point, device)


def test_the_checks_of_an_earlier_loop_come_before_the_iterations():
    code = f"""{BLOCKS} model {{
      for (n in 1:N) w[n] ~ normal(0, b);
      for (n in 1:N) {{
        real x = w[n] * b;
        int k = 0;
        while (x < 9 && k < 1000) {{ x *= 2; k += 1; if (k > 100) reject("too late"); }}
        target += x;
      }}
    }}"""
    with pytest.raises(Rejected, match="scale"):
        Case(code, DATA).compiled(np.full(N + 1, -1.0))


@pytest.mark.parametrize(
    "row",
    [
        # An input that is NaN, or out of range, where the loop does not evaluate it.
        "real x = 3; while (x > 1) { if (a[n] > 0) x -= sqrt(a[n]); x /= 2; } target += x;",
        "real x = 3 + b; while (x > 1) { if (n > 1) x -= a[n - 1]; x /= 2; } target += x;",
        # A term of the log density in each round, and a loop that has no round.
        "real x = 4 * a[n]; while (x > 0.1) { target += sin(x * b); x /= 2; }",
        # Inputs at changing indexes, beside one of the same array at a fixed index.
        """vector[3] p = [a[n], b, a[n] * b]'; real x = 5; int k = 0;
           while (x > 1) { x = x / 2 + p[k % 3 + 1] * p[1]; k += 1; } target += x;""",
        # A state whose elements take turns, and which starts as a loop left it.
        """vector[17] x; for (j in 1:17) x[j] = j == 3 ? a[n] : 1; int k = 1;
           while (k < 6 + b) { x[k + 1] += x[k] * b; k += 1; } target += sum(x);""",
        # Too many directions to unroll.
        """vector[6] x = linspaced_vector(6, 1, 2); vector[6] p = exp(a[1:6] + b);
           while (x[1] > 0.1) x = sin(reverse(x) .* p + x) .* x ./ (2 + square(p .* x)); target += sum(x);""",
        # The loop around has inputs of its own in each iteration, so only the inner one is taken.
        "real x = b; for (j in 1:n) { x += 3 * exp(a[j]); while (x > 1) x *= 0.6 + b / 9; target += x; }",
    ],
)
def test_iterations_have_the_gradient_that_the_tape_gives(row):
    code = f"{BLOCKS} model {{ for (n in 1:N) {{ {row} }} }}"
    case, taped = Case(code, DATA), Case(code, DATA, without=["preaccumulate"])
    assert has_tape(taped) and not has_tape(case)
    assert_same(assert_gradient_is_right(case, POINT), taped.interpreted(POINT))
