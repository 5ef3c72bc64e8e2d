"""Two-sided truncation in either tail, against mpmath."""

import mpmath as mp
import pytest

import stannite as st

OWN = """functions {
  real own_lpdf(real y, real rate) { return log(rate) - rate * y; }
  real own_lcdf(real y, real rate) { return log(1 - exp(-rate * y)); }
  real own_lccdf(real y, real rate) { return -rate * y; }
}"""
# The distribution of `y` given `a`, its log density, and its CDF.
LAWS = {
    "normal(a, 2)": (lambda y, a: mp.log(mp.npdf(y, a, 2)), lambda y, a: mp.ncdf(y, a, 2)),
    "gamma(3, a)": (
        lambda y, a: mp.log(a**3 * y**2 / 2) - a * y,
        lambda y, a: mp.gammainc(3, 0, a * y, regularized=True),
    ),
    "own(a)": (lambda y, a: mp.log(a) - a * y, lambda y, a: 1 - mp.exp(-a * y)),
}
BOUNDS = [(0.25, 0.5), (0.5, 9), (3, 4), (20, 21), (80, 82), (900, 901)]


def target_of(code, data=None):
    return st.Model(code=code).bind(data or {}, device="cpu")


def assert_matches(target, log_density, point):
    with mp.workdps(700):
        exact = log_density(*map(mp.mpf, point))
        orders = [[int(one == other) for other in range(len(point))] for one in range(len(point))]
        slopes = [float(mp.diff(log_density, point, order, h=mp.mpf("1e-30"))) for order in orders]
    value, gradient = target.log_density_gradient(point)
    assert value == pytest.approx(float(exact), rel=1e-9)
    assert gradient == pytest.approx(slopes, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("law", LAWS)
def test_the_mass_between_two_bounds_keeps_its_digits_in_both_tails(law):
    log_pdf, cdf = LAWS[law]
    target = target_of(
        f"{OWN} parameters {{ real y; real a; real L; real U; }} model {{ y ~ {law} T[L, U]; }}"
    )
    is_normal = law.startswith("normal")
    for lower, upper in [*BOUNDS[:-1], (-82, -80)] if is_normal else BOUNDS:
        assert_matches(
            target,
            lambda y, a, lower, upper: log_pdf(y, a) - mp.log(cdf(upper, a) - cdf(lower, a)),
            [lower + 0.125, 1.25, lower, upper],
        )


def test_each_row_takes_its_own_tail():
    log_pdf, cdf = LAWS["normal(a, 2)"]
    x = [-40, 0.5, 0, 40, -3]
    target = target_of(
        "data { vector[5] x; } parameters { real a; } model { 0.5 ~ normal(a * x, 2) T[0, 1]; }", {"x": x}
    )
    assert_matches(
        target, lambda a: sum(log_pdf(0.5, a * n) - mp.log(cdf(1, a * n) - cdf(0, a * n)) for n in x), [2.0]
    )


def test_counts_far_above_their_mean_include_both_bounds():
    target = target_of("parameters { real rate; } model { 301 ~ poisson(rate) T[300, 302]; }")
    assert_matches(target, lambda rate: -mp.log(301 / rate + 1 + rate / 302), [2.0])


def test_an_infinite_bound_leaves_the_gradient_finite():
    log_pdf, cdf = LAWS["normal(a, 2)"]
    target = target_of("parameters { real a; } model { 1 ~ normal(a, 2) T[0, positive_infinity()]; }")
    for a in (-80.0, 3.0):
        assert_matches(target, lambda a: log_pdf(1, a) - mp.log(1 - cdf(0, a)), [a])


def test_a_formula_s_bounds_may_lie_far_above_the_mean():
    model = {"formula": "y | trunc(lb = 80, ub = 82) ~ 0 + x", "data": {"y": [80.5, 81], "x": [1, -1]}}
    model["prior"] = [st.prior("constant(2)", class_="sigma")]
    log_pdf, cdf = LAWS["normal(a, 2)"]
    assert_matches(
        target_of(st.make_stancode(**model), st.make_standata(**model)),
        lambda b: sum(log_pdf(y, a) - mp.log(cdf(82, a) - cdf(80, a)) for y, a in ((80.5, b), (81, -b))),
        [1.25],
    )
