"""The Stan text of one row's distribution, against SciPy and against definitions."""

import mpmath
import numpy as np
import pytest
from formula.responses.at_a_point import bound
from formula.responses.oracles import ORACLES, com_poisson_log_chances
from scipy import stats

from stannite.formula.families import laws
from stannite.formula.families.catalogue import FAMILIES
from stannite.formula.families.laws import SHARED_FUNCTIONS, Mixed, Truncated
from stannite.formula.families.links import LINKS, Value
from stannite.formula.families.records import Layout
from stannite.formula.stan.fragments import called_functions
from stannite.formula.stan.text import wrapped

DRAWS = 4000


def law_at(name, parameters):
    return FAMILIES[name].law({dpar: Value(repr(value) if dpar in ("trials", "dec") else f"({float(value)})")
                               for dpar, value in parameters.items()})  # fmt: skip


def run(law, data, expressions, draws=None):
    """Each expression for every row `n` of the data, and draws from some laws."""
    count = len(next(iter(data.values())))
    lines = []
    for name, text in expressions.items():
        lines += [f"vector[N] {name};", f"for (n in 1:N) {name}[n] = {text};"]
    for name, statements in (draws or {}).items():
        lines += [f"vector[M] {name};", "for (m in 1:M) {", "real x;", *statements, f"{name}[m] = x;", "}"]
    declarations = "".join(f"array[N] {'int' if law.discrete else 'real'} {name};" for name in data)
    code = f"""
        functions {{ {chr(10).join(called_functions(lines, SHARED_FUNCTIONS + law.functions))} }}
        data {{ int N; int M; {declarations} }}
        parameters {{ real unused; }}
        generated quantities {{ {chr(10).join(wrapped(lines))} }}"""
    return bound(code, {"N": count, "M": DRAWS, **data}).constrain([0.0], seed=1)


def assert_draws_follow(draws, points, chances):
    """A share of 4000 draws is off by 0.035 once in 10,000 times."""
    assert np.mean(draws[:, None] <= np.array(points), axis=0) == pytest.approx(chances, abs=0.035)


def test_every_family_of_one_number_has_an_oracle():
    single = {name for name, family in FAMILIES.items() if family.layout in (Layout.NUMBER, Layout.BINARY)}
    assert single - ORACLES.keys() == {"cox"}


@pytest.mark.parametrize("name", ORACLES)
def test_density_tails_mean_and_draws(name):
    oracle, law = ORACLES[name], law_at(name, ORACLES[name].parameters)
    points = np.array(oracle.points)
    expressions = {"density": law.log_density("y[n]"), "expected": law.mean()}
    expected = {"density": oracle.log_density(points), "expected": oracle.law.mean()}
    draws = {"plain": law.draw("x")}
    if "cens" in FAMILIES[name].additions:
        expressions |= {
            "below": f"exp({law.log_mass(None, 'y[n]')})",
            "above": f"exp({law.log_mass('y[n]', None)})",
        }
        expected |= {"below": oracle.law.cdf(points), "above": oracle.law.sf(points)}
    if oracle.bounds:
        low, high = oracle.bounds
        ends = (f"({low})", f"({high})")
        truncated = Truncated(law, *ends)
        mass, mean = oracle.mass_and_mean(low, high)
        expressions |= {"cut": truncated.log_density("y[n]"), "cut_mean": truncated.mean()}
        expected |= {"cut": oracle.log_density(points) - np.log(mass), "cut_mean": mean}
        draws |= {
            "within": truncated.draw("x"),
            "inverted": law.draw_by_inversion("x", law.just_below(ends[0]), ends[1]),
        }
    found = run(law, {"y": points}, expressions, draws)
    for key, value in expected.items():
        assert found[key] == pytest.approx(value, rel=1e-7), key
    assert_draws_follow(found["plain"], points, oracle.law.cdf(points))
    for key in draws.keys() - {"plain"}:
        middle = (low + high) // 2 if law.discrete else (low + high) / 2
        assert low <= found[key].min() and found[key].max() <= high
        assert_draws_follow(found[key], [middle], [oracle.mass_and_mean(low, middle)[0] / mass])
        assert found[key].mean() == pytest.approx(mean, abs=4 * found[key].std() / np.sqrt(DRAWS))


@pytest.mark.parametrize("name", [name for name in ORACLES if "cens" in FAMILIES[name].additions])
def test_censored_values_are_drawn_from_their_tail(name, monkeypatch):
    oracle, law = ORACLES[name], law_at(name, ORACLES[name].parameters)
    assert_tails_are_drawn(law, sorted(oracle.points)[1], oracle.law.cdf, monkeypatch)


def test_censored_values_of_a_truncated_mixture_keep_to_the_bounds(monkeypatch):
    means, shares = (0, 3), np.array([0.3, 0.7])
    parts = [Truncated(law_at("gaussian", {"mu": mu, "sigma": 1}), "(-2.0)", "4.0") for mu in means]

    def cdf(y):
        return shares @ [stats.truncnorm(-2 - mu, 4 - mu, mu).cdf(y) for mu in means]

    assert_tails_are_drawn(Mixed(parts, [Value(str(share)) for share in shares]), 1.5, cdf, monkeypatch)


def assert_tails_are_drawn(law, y, cdf, monkeypatch):
    """By inversion, as those of an unlikely range are."""
    monkeypatch.setattr(laws, "_PLAIN_ATTEMPTS", 0)
    ranges = {"below": (None, "y[1]"), "above": ("y[1]", None)}
    found = run(law, {"y": [y]}, {}, {key: law.draw_between("x", *ends, "i") for key, ends in ranges.items()})
    assert found["below"].max() <= y < found["above"].min()
    for key, start, mass in ("below", 0, cdf(y)), ("above", cdf(y), 1 - cdf(y)):
        points = np.quantile(found[key], [0.01, 0.3, 0.7, 0.99], method="lower")
        assert_draws_follow(found[key], points, (cdf(points) - start) / mass)


@pytest.mark.parametrize(("low", "high"), [(60, 61), (60, np.inf), (-np.inf, -60), (-np.inf, np.inf)])
def test_a_normal_truncated_far_in_a_tail(low, high):
    law = Truncated(law_at("gaussian", {"mu": 0, "sigma": 1}), "lb[1]", "ub[1]")
    law_in_scipy = stats.truncnorm(low, high)
    median = law_in_scipy.median()
    data = {"y": [median], "lb": [low], "ub": [high]}
    found = run(
        law.base, data, {"density": law.log_density("y[n]"), "expected": law.mean()}, {"cut": law.draw("x")}
    )
    assert found["density"] == pytest.approx(law_in_scipy.logpdf(median), rel=1e-9)
    assert found["expected"] == pytest.approx(law_in_scipy.mean(), rel=1e-9)
    assert_draws_follow(found["cut"], law_in_scipy.ppf([0.1, 0.5, 0.9]), [0.1, 0.5, 0.9])


def test_a_hurdle_count_with_a_tiny_mean_draws_ones():
    law = law_at("hurdle_poisson", {"mu": 1e-12, "hu": 0.25})
    found = run(
        law, {"y": [1]}, {"density": law.log_density("y[n]"), "expected": law.mean()}, {"x1": law.draw("x")}
    )
    assert found["density"] == pytest.approx(np.log(0.75)) and found["expected"] == pytest.approx(0.75)
    assert_draws_follow(found["x1"], [0, 1], [0.25, 1])


def test_the_com_poisson_constant_over_a_wide_range():
    grid = [
        (float(mode) ** shape, shape) for mode in (1e-4, 0.5, 8, 60, 3000) for shape in (0.02, 0.2, 1, 30)
    ]
    law = FAMILIES["com_poisson"].law({"mu": Value("mu[n]"), "shape": Value("shape[n]")})
    law.discrete = False
    mu, shape = np.transpose(grid)
    found = run(law, {"mu": mu, "shape": shape}, {"density": law.log_density("3")})
    assert found["density"] == pytest.approx([com_poisson_log_chances(*at)[3] for at in grid], abs=3e-6)


def test_links_keep_both_tails():
    def softit(x):
        return mpmath.log1p(mpmath.exp(x)) / (1 + mpmath.log1p(mpmath.exp(x)))

    inverses = {
        "logit": mpmath.sigmoid,
        "probit": mpmath.ncdf,
        "probit_approx": lambda x: mpmath.sigmoid(0.07056 * x**3 + 1.5976 * x),
        "cloglog": lambda x: -mpmath.expm1(-mpmath.exp(x)),
        "cauchit": lambda x: 0.5 + mpmath.atan(x) / mpmath.pi,
        "softit": softit,
    }
    ways = {"log": mpmath.log, "log1m": lambda p: mpmath.log(1 - p), "complement": lambda p: 1 - p}
    ways["logit"] = lambda p: mpmath.log(p / (1 - p))
    points = [-14.0, -0.3, 6.0]
    expressions = {
        f"{link}__{way}_": getattr(Value("x[n]", LINKS[link]), way) for link in inverses for way in ways
    }
    found = run(law_at("gaussian", {}), {"x": points}, expressions)
    with mpmath.workdps(400):
        for key, values in ((key, found[key]) for key in expressions):
            link, way = key[:-1].split("__")
            assert values == pytest.approx(
                [float(ways[way](inverses[link](mpmath.mpf(x)))) for x in points], rel=1e-9, abs=0
            ), key
