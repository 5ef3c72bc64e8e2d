"""The sampled change of variables is exact, it leaves a standard normal, and starting values go through it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import stannite as st
from stannite.api.pilot import Pilot, parameter_places
from stannite.api.plain_starts import converted
from stannite.formula import build
from stannite.formula.reparameterization import long_rows, structure
from stannite.inference import Settings
from stannite.inference.initialization import initial_points
from stannite.runs.starts import inits_by_chain
from stannite.runtime.selection import DeviceRequest


def simulated():
    """Each class is in one school, and they are of unequal sizes."""
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(12), rng.integers(4, 30, 12))
    x, u, v, noise = rng.normal(size=(4, len(group)))
    table = pd.DataFrame(
        {"class_": group, "school": group // 2, "town": group // 6, "x": x + 3, "u": u, "v": v}
    )
    table = table.assign(day=rng.integers(3, size=len(group)), area=group + 1, error=0.3)
    mean = rng.normal(size=12)[group] + 2 * rng.normal(size=6)[table.school] + u * rng.normal(1, 1, 12)[group]
    mean += np.sin(2 * v)
    return table.assign(
        y=mean + 0.1 * noise, count=rng.poisson(np.exp(mean / 3)), rank=1 + np.digitize(mean + noise, [-1, 1])
    )


TABLE = simulated()
RING = sparse.csr_array(np.roll(np.eye(12), 1, 0) + np.roll(np.eye(12), -1, 0))
CASES = {
    "nested": ("y | se(0.1) ~ x + (1 | town / school / class_)", {}),
    "slopes": ("y | se(0.1) ~ x + u + (1 | school) + (x + u | class_)", {}),
    "ordinal": (
        "rank ~ x + (u | town) + (1 | gr(day, dist = 'student')) + s(v, k = 5) + (u + v + x | class_)",
        {
            "family": "cumulative",
            "prior": [st.prior("normal(1, 2)"), st.prior("exponential(2)", class_="sd")],
        },
    ),
    "unknowns": ("y | mi(error) ~ gp(school) + car(W, gr = area, type = 'esicar')", {"data2": {"W": RING}}),
    "spatial": (
        "count ~ me(x, error, gr = NA) + gp(v, k = 6) + car(W, gr = area, type = 'bym2')",
        {"family": "poisson", "data2": {"W": RING}},
    ),
}


@pytest.fixture(autouse=True)
def few_levels_are_many(monkeypatch):
    monkeypatch.setattr(structure, "_MOST_SMALL_LEVELS", 4)
    monkeypatch.setattr(structure, "_WIDEST_BY_LEVEL_IF_UNEVEN", 3)
    monkeypatch.setattr(structure, "_ROWS_FOR_A_PRODUCT", 1)


@cache
def tuned(name):
    formula, options = CASES[name]
    model = build(formula, TABLE, **options)
    changed = model.reparameterized()
    program = st.Model(code=changed.stancode)
    pilot = Pilot(changed, program._program, model.standata, None)
    data = pilot.data(DeviceRequest("cpu"), Settings(), lambda: None)
    assert not any(
        np.array_equal(data[key], changed.neutral[key]) for key in data if key.startswith("own_pull")
    )
    return model, program, data


@pytest.mark.parametrize("name", CASES)
def test_the_density_is_the_plain_programs_times_the_jacobian(name):
    model, program, data = tuned(name)
    target, plain = (
        program.bind(data, device="cpu"),
        st.Model(code=model.stancode).bind(model.standata, device="cpu"),
    )
    assert target.dim == plain.dim
    for point in np.random.default_rng(2).normal(0, 0.6, (2, target.dim)):
        steps = 1e-5 * np.eye(target.dim)
        there, *sides = np.split(
            plain.unconstrain(target.constrain(np.vstack([point, point + steps, point - steps]))),
            [1, 1 + target.dim],
        )
        log_jacobian = np.linalg.slogdet((sides[0] - sides[1]) / 2e-5)[1]
        assert target.log_density(point) == pytest.approx(
            plain.log_density(there[0]) + log_jacobian, abs=1e-4
        )


@pytest.mark.parametrize("name", ["nested", "slopes"])
def test_the_effects_of_a_normal_tree_are_standard_normal_given_the_rest(name):
    """That is to integrate them out, and to draw them again."""
    _, program, data = tuned(name)
    target = program.bind(data, device="cpu")
    places = parameter_places(target._bound)
    effects = np.concatenate([at for key, at in places.items() if key.startswith("raw_z")])
    point = np.zeros(target.dim)
    if "L_1" in places:
        point = target.unconstrain(target.constrain(point) | {"L_1": factor_of(data["inverse_usual_z_1"])})
    gradients = target.log_density_gradient(np.vstack([point, point + np.eye(target.dim)[effects]]))[1]
    precision = gradients[0] - gradients[1:]
    assert_allclose(precision[:, effects], np.eye(len(effects)), atol=0.15)
    assert np.abs(precision[:, places["raw_Intercept"]]).max() < 0.15


def factor_of(inverse_root):
    root = np.tril(np.linalg.inv(inverse_root))
    return root / np.linalg.norm(root, axis=1, keepdims=True)


@pytest.mark.parametrize(("case", "some"), [("ordinal", ["Intercept", "sd_2", "z_1"]), ("spatial", ["zcar"])])
def test_starting_values_are_those_of_the_plain_program(case, some):
    (model, program, data), rng = tuned(case), np.random.default_rng(3)
    plain, target = (
        st.Model(code=model.stancode).bind(model.standata, device="cpu"),
        program.bind(data, device="cpu"),
    )
    values, settings = plain.constrain(rng.normal(0, 0.3, plain.dim)), Settings(chains=1)
    names = [one.name for one in plain._bound.program.parameters]
    for given in (names, some):
        inits = converted(
            {name: values[name] for name in given}, model.reparameterized().structure, plain._bound.program
        )
        (start,) = initial_points(target._bound, settings, inits_by_chain(inits, target._bound, settings))
        for name in given:
            assert_allclose(target.constrain(start)[name], values[name], atol=1e-8)


@pytest.mark.parametrize("sd", [0.0, 1.0])
def test_well_informed_levels_mix_quickly_at_any_sd(sd, monkeypatch):
    monkeypatch.undo()
    counts = np.random.default_rng(1).poisson(3000 * np.random.default_rng(2).lognormal(0, sd, 24))
    fit = st.brm(
        "count ~ (1 | g)",
        {"count": counts, "g": np.arange(24)},
        "poisson",
        chains=2,
        seed=1,
        device="cpu",
        progress=False,
    )
    ess = fit.summary().loc[["b_Intercept", "sd_g__Intercept"], "ess_bulk"].min()
    assert fit.info.divergences == 0
    assert fit.info.gradient_evaluations / ess < 40


def test_the_information_heeds_a_prior_that_contradicts_the_data():
    """A level's information is its rows over the variance, which the prior holds at 100 times that of the data."""
    model = build("y ~ 0 + (1 | class_)", TABLE, prior=st.prior("normal(20, 0.01)", class_="sigma"))
    changed = model.reparameterized()
    pilot = Pilot(changed, st.Model(code=changed.stancode)._program, model.standata, None)
    data = pilot.data(DeviceRequest("cpu"), Settings(), lambda: None)
    assert_allclose(data["info_z_1"] / data["usual_z_1"] ** 2, np.bincount(TABLE.class_) / 20**2, rtol=0.01)


def test_the_density_is_smooth_wherever_warm_up_may_fling_a_chain():
    _, program, data = tuned("slopes")
    target, rng = program.bind(data, device="cpu"), np.random.default_rng(0)
    places = parameter_places(target._bound)
    for scales, correlations in (
        ([20, 90, 60], [17, 1, -1]),
        ([120, 0, 40], [0.3, 0, 0]),
        ([0, 0, 0], [18, 0, 0]),
    ):
        point, move = rng.normal(size=target.dim), 1e-6 * rng.normal(size=target.dim)
        point[places["raw_sd_1"]], point[places["L_1"]] = scales, correlations
        (behind, _, ahead), gradients = target.log_density_gradient(point + np.outer([-1, 0, 1], move))
        assert ahead - behind == pytest.approx(2 * gradients[1] @ move, rel=0.01)


def test_a_device_runs_it_all(opencl_device):
    _, program, data = tuned("slopes")
    cpu, device = (program.bind(data, device=one) for one in ("cpu", opencl_device))
    theta = np.random.default_rng(1).normal(0, 0.5, cpu.dim)
    assert not device.host_statements
    assert_allclose(
        device.log_density_gradient(theta)[1], cpu.log_density_gradient(theta)[1], rtol=1e-7, atol=1e-7
    )


def test_a_users_names_do_not_clash_with_the_locals_of_a_term():
    rng = np.random.default_rng(0)
    rows = {name: rng.normal(size=60) for name in "yxuv"} | {"g": np.arange(60) % 6}
    names = {"A", "inverse", "factor", "seen", "shrink", "rotated", "j"}
    changed = build(
        "y ~ (x + u + v | g) + (x | h)",
        rows | {"h": np.arange(60) % 5},
        stanvars=[st.stanvar(1.0, name) for name in names],
    ).reparameterized()
    assert changed.structure.large[1].has_one_information
    assert names <= {each.name for each in st.Model(code=changed.stancode)._program.data}


def test_products_of_long_rows_take_every_part():
    rng = np.random.default_rng(0)
    left, right, weights = rng.normal(size=(70, 9000)), rng.normal(size=(3, 9000)), rng.normal(size=(2, 70))
    np.testing.assert_allclose(long_rows.dots(left, right), left @ right.T, atol=1e-10)
    np.testing.assert_allclose(long_rows.mixed(weights, left), weights @ left, atol=1e-12)
