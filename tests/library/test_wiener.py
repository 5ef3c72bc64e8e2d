"""Wiener first passage times, against one long series in mpmath and against integrals of it."""

import mpmath as mp
import numpy as np
import pytest
from scipy.special import roots_hermitenorm, roots_legendre

import stannite as st


def density(y, a, delay, w, v):
    t = (y - delay) / a**2
    waves = mp.fsum(k * mp.exp(-((k * mp.pi) ** 2) * t / 2) * mp.sinpi(k * (1 - w)) for k in range(1, 120))
    return mp.pi / a**2 * mp.exp(v * a * (1 - w) - v**2 * (y - delay) / 2) * waves


def still_to_come(y, a, delay, w, v):
    """The series of the density, integrated term by term."""
    rates = {k: ((k * mp.pi / a) ** 2 + v**2) / 2 for k in range(1, 120)}
    waves = mp.fsum(
        k * mp.exp(-rate * (y - delay)) / rate * mp.sinpi(k * (1 - w)) for k, rate in rates.items()
    )
    return mp.pi / a**2 * mp.exp(v * a * (1 - w)) * waves


def so_far(y, a, delay, w, v):
    ever = mp.expm1(-2 * v * a * w) / mp.expm1(-2 * v * a) if v else w
    return ever - still_to_come(y, a, delay, w, v)


def bind_three(count, device="cpu"):
    """Each function has a row of parameters to itself."""
    names = ("wiener_lpdf", "wiener_lcdf_unnorm", "wiener_lccdf_unnorm")
    calls = []
    for row, name in enumerate(names, start=1):
        first, *rest = (f"p[{row}, {k + 1}]" for k in range(count))
        calls.append(f"{name}({first}{' |' if row == 1 else ','} {', '.join(rest)})")
    code = f"""parameters {{ array[3, {count}] real p; }}
    transformed parameters {{ row_vector[3] logs = [{", ".join(calls)}]; }} model {{ target += logs; }}"""
    return st.Model(code=code).bind(device=device)


@pytest.fixture(scope="module")
def plain():
    return bind_three(5)


@pytest.fixture(scope="module")
def placed(device):
    target = bind_three(5, device)
    assert target.host_statements == []
    assert device == "cpu" or "host: " not in target.explain()
    return target


@pytest.fixture(scope="module")
def varying():
    return bind_three(8)


@pytest.mark.parametrize(
    "point",
    [
        (0.22, 2, 0.2, 0.4, 1.5),
        (0.59, 2, 0.2, 0.1, -3),
        (0.61, 2, 0.2, 0.9, 0),
        (0.69, 1, 0.2, 0.3, 2),
        (0.71, 1, 0.2, 0.7, -1),
        (60, 0.5, 0, 0.5, 4),
    ],
)
def test_both_series_in_value_and_gradient(placed, point):
    logs, gradients = (
        placed.constrain(point * 3)["logs"],
        placed.log_density_gradient(point * 3)[1].reshape(3, 5),
    )
    for exact, value, gradient in zip((density, so_far, still_to_come), logs, gradients, strict=True):
        with mp.workdps(45):
            at = [mp.mpf(x) for x in point]
            slopes = [mp.diff(exact, at, order) / exact(*at) for order in np.eye(5, dtype=int).tolist()]
            assert value == pytest.approx(float(mp.log(exact(*at))), rel=1e-11, abs=1e-12)
        assert gradient == pytest.approx([float(slope) for slope in slopes], rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("spreads", [(0.8, 0.3, 0.2), (0, 0.2, 0.6), (1.0, 0, 0), (0, 0, 0)])
def test_variability_between_trials_is_an_average_of_the_plain_functions(plain, varying, spreads):
    y, a, delay, w, v = centre = (0.7, 1.5, 0.3, 0.55, 1.2)
    drift_spread, start_spread, delay_spread = spreads

    def rule(roots, count, spread):
        nodes, weights = roots(count if spread else 1)
        return zip(nodes, weights / weights.sum(), strict=True)

    # With a delay past the outcome, all passages are still to come.
    reached = min(delay_spread, y - delay) / (delay_spread or 1) or 1
    delays = [
        (reached * (1 + x) / 2 * delay_spread, reached * p) for x, p in rule(roots_legendre, 40, delay_spread)
    ]
    rows = [
        ((y, a, delay + later, w + start_spread * x / 2, v + drift_spread * z) * 3, p * q * r)
        for later, p in [*delays, (y - delay - 1e-9, 1 - reached)]
        for x, q in rule(roots_legendre, 6, start_spread)
        for z, r in rule(roots_hermitenorm, 40, drift_spread)
    ]
    exact = np.array([weight for _, weight in rows]) @ np.exp(
        plain.constrain([row for row, _ in rows])["logs"]
    )
    point = np.tile([*centre, *spreads], 3)
    assert varying.constrain(point)["logs"] == pytest.approx(np.log(exact), abs=1e-7)
    direction = np.where(point == 0, 0, np.cos(np.arange(24)))
    ends = varying.log_density([point + 1e-6 * direction, point - 1e-6 * direction])
    assert varying.log_density_gradient(point)[1] @ direction == pytest.approx(
        (ends[0] - ends[1]) / 2e-6, rel=1e-6
    )


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ((0.2, 1, 0.3, 0.5, 0, 0, 0, 0), "must be above the non-decision time"),
        ((1, 1, 0.3, 0.2, 0, 0, 0.5, 0), "must stay between 0 and 1"),
    ],
)
def test_rejections(varying, point, message):
    with pytest.raises(st.DataError, match=message):
        varying.constrain(point * 3)
