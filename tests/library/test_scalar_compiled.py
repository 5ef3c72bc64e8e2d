"""The same functions and points as the accuracy tests, through the whole compiler."""

import numpy as np
import pytest
from library.distribution_reference import DISTRIBUTIONS
from library.scalar_reference import FUNCTIONS

import stannite as st

_MOST_ARGUMENTS = 4


def _call(name, point):
    arguments = [f"{'x' if isinstance(value, float) else 'n'}[i, {k + 1}]" for k, value in enumerate(point)]
    if name.endswith(("lpdf", "lpmf", "cdf")):
        return f"{name}({arguments[0]} | {', '.join(arguments[1:])})"
    return f"{name}({', '.join(arguments)})"


def check_compiled(cases, device="cpu"):
    """Each call has its own weight and arguments, so one gradient holds every value and every derivative."""
    rows = [(case, point) for case in cases for point in case.points]
    ends = {_call(case.name, point): row + 1 for row, (case, point) in enumerate(rows)}
    loops = [
        f"for (i in (ends[{k + 1}] + 1):ends[{k + 2}]) target += x[i, {_MOST_ARGUMENTS + 1}] * {call};"
        for k, call in enumerate(ends)
    ]
    code = f"""
        data {{ int N; array[{len(ends) + 1}] int ends; array[N, {_MOST_ARGUMENTS}] int n; }}
        parameters {{ array[N, {_MOST_ARGUMENTS + 1}] real x; }}
        model {{ {" ".join(loops)} }}
    """
    x, n = np.ones((len(rows), _MOST_ARGUMENTS + 1)), np.zeros((len(rows), _MOST_ARGUMENTS), int)
    for row, (_, point) in enumerate(rows):
        for k, value in enumerate(point):
            (x if isinstance(value, float) else n)[row, k] = value
    target = st.Model(code=code).bind({"N": len(rows), "ends": [0, *ends.values()], "n": n}, device=device)
    gradient = target.log_density_gradient(x.ravel())[1].reshape(x.shape)
    for (case, point), slopes in zip(rows, gradient, strict=True):
        case.check(
            point, [slopes[-1], *(slopes[k] for k, value in enumerate(point) if isinstance(value, float))]
        )


def test_functions():
    check_compiled(FUNCTIONS)


def test_densities():
    check_compiled([case for case in DISTRIBUTIONS if case.name.endswith(("_lpdf", "_lpmf"))])


def test_upper_tails():
    check_compiled([case for case in DISTRIBUTIONS if case.name.endswith("_lccdf")])


def _at(code, theta, data=None):
    return st.Model(code=code).bind(data or {}, device="cpu").log_density_gradient(np.array(theta))


def test_counts_too_large_for_single_precision():
    lp, gradient = _at(
        """parameters { real eta; real lphi; }
        model { target += neg_binomial_2_lpmf(40000001 | exp(eta), exp(lphi)); }""",
        [17.5, 6],
    )
    assert [lp, *gradient] == pytest.approx([-15.427433357112, 1.7749426022522, 0.49630837777021], abs=1e-6)


@pytest.mark.parametrize(
    ("phi", "expected"),
    [
        (99999, (-608.55802412832, 231.65882703519)),
        (100001, (-608.55802950598, 231.65882737889)),
        (1e15, (-608.82713802675, 231.67601369026)),
    ],
)
def test_negative_binomial_near_its_poisson_limit(phi, expected):
    lp, gradient = _at(
        """data { vector[2] phi; } parameters { real eta; }
        model { target += neg_binomial_2_lpmf({3, 240} | exp(eta), phi); }""",
        [2.0],
        {"phi": [2, phi]},
    )
    assert [lp, *gradient] == pytest.approx(expected, rel=1e-12)


def test_a_link_inside_a_logarithm_stays_finite_in_the_tail():
    lp, gradient = _at(
        """parameters { vector[4] z; }
        model {
          target += bernoulli_lpmf(0 | Phi(z[1])) + log(Phi(-z[2]));
          target += bernoulli_lpmf(0 | inv_logit(z[3])) + log(inv_logit(-z[4]));
        }""",
        [45.0, 45.0, 800.0, 800.0],
    )
    assert lp == pytest.approx(2 * (-1017.226094242 - 800), rel=1e-12)
    assert gradient == pytest.approx([-45.022200328344, -45.022200328344, -1, -1], rel=1e-12)
