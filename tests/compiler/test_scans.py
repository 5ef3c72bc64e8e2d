"""Recurrences as parallel scans, in the spellings that people use, against the loops as they were written."""

import random

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right, assert_same
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import norm

import stannite as st
from stannite.compiler.staging import scans

PROGRAM = """data {{ int N; vector[N] y; array[N] int first; matrix[N, 33] X; int use; }}
parameters {{ vector[3] a; vector[N] z; {} }}
model {{ {} }}"""
FILTER = (
    """matrix[2, 2] move = [[0.9, 0.1], [inv_logit(a[3]), 1 - inv_logit(a[3])]]; vector[2] mu = a[1:2];"""
)
COMPOSING = {
    "cumulative sum": "y ~ normal(cumulative_sum(a[1] * z), 3);",
    "running product": "real s = 1; for (n in 1:N) { s *= 1 + a[1] * z[n] / 9; y[n] ~ normal(s, 1); }",
    "from the end": """vector[N] tail; if (N) tail[N] = z[N];
        for (k in 1:N - 1) tail[N - k] = z[N - k] + a[1] * tail[N - k + 1]; y ~ normal(tail, 1);""",
    "a late start": """vector[N] x; if (N > 6) x[7] = a[2];
        for (t in 2:N) if (t > 7) { x[t] = a[1] * x[t - 1] + z[t]; y[t] ~ normal(x[t], 1); }""",
    "garch": """vector[N] v; for (t in 1:N)
        if (t == 1) v[t] = exp(a[1]);
        else v[t] = exp(a[2]) + 0.2 * square(y[t - 1] - z[t]) + inv_logit(a[3]) * v[t - 1];
        y ~ normal(0, sqrt(v));""",
    "second order": """vector[N] x = z; for (t in 3:N) x[t] += a[1] * x[t - 1] + a[2] * x[t - 2] / 2;
        y ~ student_t(3, x, 1);""",
    "moving average": """real e = 0; for (t in 1:N) { e = y[t] - X[t] * rep_vector(a[2] / 9, 33) - a[1] * e;
        e ~ normal(z[t], 1); }""",
    "level and trend": """real level = a[1]; real trend = 0; for (t in 1:N) {
        real error = y[t] - level - trend; error ~ normal(z[t], 1);
        level += trend + inv_logit(a[2]) * error; trend += 0.1 * inv_logit(a[3]) * error; }""",
    "matrix state": """array[N + 1] vector[2] x; x[1] = a[1:2];
        for (t in 1:N) { x[t + 1] = [[a[3], 0.3], [-0.4, a[1]]] * x[t] + [z[t], 0]';
        y[t] ~ normal(x[t + 1, 2], 1); }""",
    "reset and gaps": """real s; for (n in 1:N) { if (first[n]) s = 0;
        if (y[n] > 0) s = a[1] * s + log(y[n] * exp(z[n])); target += -square(s); }""",
    "chosen arm": """vector[2] value = a[1:2]; for (n in 1:N) { y[n] ~ normal(value[2] - value[1], 1);
        value[first[n] + 1] += inv_logit(a[3]) * (z[n] - value[first[n] + 1]); }""",
    "risk set": """real total = negative_infinity();
        for (n in 1:N) { total = log_sum_exp(a[1] * y[n] + z[n], total); if (first[n]) target += z[n] - total; }""",
    "extremes": """if (N) target += max(z) - min(a[1] * z) + log_sum_exp(z);
        real m = 0; for (v in z) m = fmax(m, v); target += m;""",
    "one after another": """real e = 0; real v = 1; for (t in 1:N) {
        v = 0.1 + 0.2 * square(e) + inv_logit(a[2]) * v; e = y[t] - z[t] - a[1] * e; e ~ normal(0, sqrt(v)); }""",
    "forward algorithm in logs": FILTER
    + """vector[2] alpha = [0, -1]'; for (t in 1:N) { vector[2] next;
        for (k in 1:2) next[k] = log_sum_exp(alpha + log(move[:, k])) + normal_lpdf(y[t] | mu[k], exp(z[t]));
        alpha = next; } target += log_sum_exp(alpha);""",
    "scaled forward algorithm": FILTER
    + """row_vector[2] alpha; for (t in 1:N) {
        alpha = (t == 1 ? [0.5, 0.5] : alpha * move) .* exp(-square(y[t] + z[t] - mu'));
        target += log(sum(alpha)); alpha /= sum(alpha); }""",
    "hmm_marginal": FILTER
    + "target += hmm_marginal(-square(rep_matrix(mu, N) - rep_matrix((y + z)', 2)), move, [0.3, 0.7]');",
    "diffuse start": """real v = positive_infinity();
        for (n in 1:N) { v = 1 / (1 / v + exp(z[n])) + exp(a[1]); y[n] ~ normal(0, sqrt(v)); }""",
    "under a switch": "if (use) { real s = 0; for (n in 1:N) { s = a[1] * s + z[n]; y[n] ~ normal(s, 1); } }",
}


def data_of(count):
    rng = np.random.default_rng(count)
    first = (rng.random(count) < 0.2) | (np.arange(count) == 0)
    return {
        "N": count,
        "y": rng.normal(size=count),
        "first": first.astype(int),
        "X": rng.normal(size=(count, 33)),
        "use": 1,
    }


def check_every_plan(monkeypatch, code, counts):
    """With tiles so small that a short series has several."""
    monkeypatch.setattr(scans, "MOST_LANES", 4)
    monkeypatch.setattr(scans, "_SHORTEST_RUN_ON_A_CPU", 3)
    plans = {}
    for count in counts:
        case = Case(code, data_of(count))
        case.plans = plans
        theta = np.random.default_rng(1).uniform(-0.8, 0.8, case.dim)
        assert_same(case.interpreted(theta, for_device=True), assert_gradient_is_right(case, theta), 1e-12)
    return [stage for stage in plans[True].stages if stage.on_host]


@pytest.mark.parametrize("name", COMPOSING)
def test_a_step_that_composes_leaves_nothing_on_the_host(monkeypatch, name):
    assert check_every_plan(monkeypatch, PROGRAM.format("", COMPOSING[name]), (27, 0, 1)) == []


@pytest.mark.parametrize("kind", ["ordered", "positive_ordered", "simplex", "sum_to_zero_vector"])
def test_long_constrained_vectors_are_scans(monkeypatch, kind):
    code = PROGRAM.format(f"{kind}[N] v;", "y ~ normal(v, 9);")
    assert check_every_plan(monkeypatch, code, (27,)) == []


@pytest.mark.parametrize(
    "body",
    [
        "real s = 0; for (n in 1:N) { s = a[1] * s * (1 - s) + z[n] / 9; y[n] ~ student_t(3, exp(s), exp(z[n])); }",
        "real s = 0; for (n in 1:N) { if (s < y[n]) s += z[n]; y[n] ~ normal(s, 1); }",
        "vector[N] x = z; for (n in 2:N) x[n] += a[1] * x[n %/% 2]; y ~ normal(x, 1);",
        """real v = 1; for (n in 1:N) { if (n % 13 == 0) v = positive_infinity();
        v = 1 / (1 / v + exp(z[n])) + exp(a[1]); y[n] ~ normal(0, sqrt(v)); }""",
        "real s = 0; for (n in 1:N) s = z[n] < s ? -s : z[n]; target += s;",
    ],
)
def test_a_step_that_does_not_compose_is_still_right(monkeypatch, body):
    assert check_every_plan(monkeypatch, PROGRAM.format("", body), (27, 0))


def random_recurrence(seed):
    """A loop, up or down the rows, whose statements mix scalars, a small vector and lagged elements."""
    rng = random.Random(seed)
    up = rng.random() < 0.6

    def lagged(lag):
        return f"x[n {'-' if up else '+'} {lag}]"

    def given():
        return rng.choice(
            ["a[1]", "z[n]", "sin(y[n] + a[2])", "inv_logit(z[n] * a[3])", "0.5", "mean(X[n] * a[1])"]
        )

    def place():
        return rng.choice(["s", "u", "v[1]", "v[first[n] + 1]", lagged(0), lagged(0), lagged(1), lagged(2)])

    def statement(depth):
        kind = rng.randrange(8 + 2 * depth)
        if kind < 5:
            value = rng.choice(
                [given(), *[f"{given()} * {place()} / 2 + {given()}"] * 3, f"({place()} - {place()}) / 3"]
            )
            return f"{place()} {rng.choice(['=', '=', '+='])} {value};"
        if kind < 8:
            return rng.choice(
                [f"target += -square({place()} - y[n]);", f"w[n] = {place()};", f"u = tanh({place()});"]
            )
        condition = rng.choice(["first[n]", "y[n] > 0", "z[n] > 0", "n > 5"])
        return f"if ({condition}) {{ {statement(0)} {statement(0)} }} else {{ {statement(0)} }}"

    body = " ".join(statement(1) for _ in range(rng.randint(2, 5)))
    return f"""real s = a[1]; real u = 0; vector[2] v = a[2:3]; vector[N] x = z; vector[N] w = y;
    for (k in 3:N) {{ int n = {"k" if up else "N + 1 - k"}; {body} }}
    target += sin(s) + sin(u) + sum(sin(v)) + dot_product(sin(x), y) + sum(sin(w));"""


@pytest.mark.parametrize("seed", range(5))
def test_random_recurrences_mean_the_same_in_every_plan(monkeypatch, seed):
    check_every_plan(monkeypatch, PROGRAM.format("", random_recurrence(seed)), (14, 2))


@pytest.mark.parametrize("count", [3, 9001])
def test_a_linear_filter_and_a_risk_set_match_scipy(device, count):
    code = """data { int N; vector[N] y; } parameters { real rho; vector[N] z; } model {
      vector[N] h = z; real total = negative_infinity();
      for (t in 2:N) h[t] += rho * h[t - 1];
      for (t in 1:N) { total = log_sum_exp(total, z[t]); target += y[t] * h[t] - total; } }"""
    y, z = np.random.default_rng(0).normal(size=(2, count))
    target, theta = st.Model(code=code).bind({"N": count, "y": y}, device=device), np.array([0.999, *z])
    h, back, totals = (
        lfilter([1], [1, -0.999], z),
        lfilter([1], [1, -0.999], y[::-1])[::-1],
        np.logaddexp.accumulate(z),
    )
    expected = [back[1:] @ h[:-1], *(back - np.exp(z) * np.cumsum(np.exp(-totals)[::-1])[::-1])]
    values, gradients = target.log_density_gradient(np.stack([theta, 0 * theta, theta]))
    assert_same((values[0], gradients[0]), (y @ h - totals.sum(), expected), 1e-11)
    np.testing.assert_allclose(gradients[0, 1:], expected[1:], atol=1e-10)
    assert target.host_statements == [] and np.array_equal(gradients[0], gradients[2])


def test_a_state_that_is_out_of_reach_does_not_drown_the_others(device):
    """The third state fits far better than the two that can be reached, and in a long run the first dies out."""
    code = """data { int T; matrix[3, T] fit; } parameters { real a; }
    model { target += hmm_marginal(a * fit, [[0.9, 0.1, 0], [0, 1, 0], [0, 0.5, 0.5]], [1, 0, 0]'); }"""
    y = np.random.default_rng(0).normal(size=3000) + 3 * (np.arange(3000) > 100)
    fit = np.array([norm.logpdf(y) - 900, norm.logpdf(y, 3) - 900, 0 * y])
    early, late = np.cumsum(fit[0]), np.append(np.cumsum(fit[1, ::-1])[::-1][1:], 0)
    paths = early + late + np.arange(3000) * np.log(0.9) + np.log(0.1) * (np.arange(3000) < 2999)
    value, (slope,) = (
        st.Model(code=code).bind({"T": 3000, "fit": fit}, device=device).log_density_gradient([1.0])
    )
    assert value == pytest.approx(logsumexp(paths), rel=1e-13)
    assert slope == pytest.approx(np.exp(paths - logsumexp(paths)) @ (early + late), rel=1e-8)


@pytest.mark.parametrize(
    ("name", "scanned"), [("forward algorithm in logs", False), ("risk set", True), ("hmm_marginal", True)]
)
def test_the_cpu_scans_only_where_a_summary_takes_no_more_logs_than_a_step(name, scanned):
    plan = Case(PROGRAM.format("", COMPOSING[name]), data_of(5)).plan()
    assert any(buffer.name.endswith(":runs") for buffer in plan.program.state) == scanned
