"""Centered group effects: the same posterior, the information that they rest on, and when they are chosen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import stannite as st
from stannite.formula import FormulaModel, build

NON_CENTERED = st.stanvar(scode="void keep(real z_1, real z_2) { }", block="functions")


def simulated(levels, rows, sd, slope_sd=0.0, slope=0.5):
    """`mean` is the linear predictor."""
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(levels), rows)
    x, u = rng.normal(size=(2, len(g)))
    mean = rng.normal(0, sd, levels)[g] + x * rng.normal(slope, slope_sd, levels)[g]
    table = pd.DataFrame({"g": g, "h": rng.integers(5, size=len(g)), "x": x, "u": u, "mean": mean})
    return table.assign(
        y=rng.normal(mean, 2),
        count=rng.poisson(np.exp(mean)),
        dispersed=rng.poisson(rng.gamma(0.5, 2 * np.exp(mean))),
        positive=rng.lognormal(mean, 0.5),
        hit=1 * (rng.logistic(mean) > 0),
        rank=1 + np.digitize(rng.logistic(mean), [-1, 1]),
    )


SLOPES = simulated(4, 40, sd=0).eval("y = y + 2 * x * g")


def is_centered(*arguments, **options):
    return "info_1" in st.make_standata(*arguments, **options)


class Effects:
    """A model's density over its effects `r`. They are linear in `z`, so that differences give the Jacobian."""

    def __init__(self, model):
        self.target = st.Model(code=model.stancode).bind(model.standata, device="cpu")
        self.numbers = [block.number for block in model.trained.blocks]
        places = self.target.constrain(np.arange(self.target.dim) / 100)
        self.places = np.round(100 * self._joined("z", places)).astype(int)

    def _joined(self, stem, values):
        return np.concatenate([np.ravel(values[f"{stem}_{number}"]) for number in self.numbers])

    def log_density(self, theta, effects):
        def with_z(z):
            point = theta.copy()
            point[self.places] = z
            return point

        units = np.eye(len(self.places))
        jacobian = np.column_stack([self._joined("r", self.target.constrain(with_z(z))) for z in units])
        return (
            self.target.log_density(with_z(np.linalg.solve(jacobian, effects)))
            - np.linalg.slogdet(jacobian)[1]
        )


@pytest.mark.parametrize(
    ("formula", "family", "text"),
    [
        ("count ~ x + (1 | g) + (0 + x | h)", "poisson", "stretch_2"),
        ("y ~ x + (1 + u + x | g)", "gaussian", "L_1[{3, 1, 2}])[{2, 3, 1}]"),
        ("y ~ x + (u + x - 1 | g)", "gaussian", "L_1[{2, 1}]"),
        ("hit ~ x + (1 + x || g)", "bernoulli", "diag_matrix(sd_1)"),
        (
            st.bf("y ~ (1 | p | g)", "sigma ~ (1 | p | g)", "nu ~ (1 | p | g)"),
            "student",
            "matrix[3, 3] info_1",
        ),
    ],
)
def test_both_forms_give_the_effects_one_density(formula, family, text):
    centered, plain = build(formula, SLOPES, family), build(formula, SLOPES, family, stanvars=NON_CENTERED)
    assert text in centered.stancode
    assert "info_" not in plain.stancode
    assert centered.names == plain.names
    one, other, rng = Effects(centered), Effects(plain), np.random.default_rng(2)
    for _ in range(2):
        theta, effects = rng.normal(0, 0.7, one.target.dim), rng.normal(0, 0.5, len(one.places))
        assert one.log_density(theta, effects) == pytest.approx(other.log_density(theta, effects), rel=1e-9)


@pytest.mark.parametrize("log_sd", [-8, -2, 3])
def test_the_parameters_keep_a_unit_scale_at_any_sd(log_sd):
    table = SLOPES.assign(far=SLOPES.x + 5)
    model = build("y | se(2) ~ 0 + (1 + far | g)", table)
    target = st.Model(code=model.stancode).bind(model.standata, device="cpu")
    points = np.column_stack([np.full((9, 2), log_sd), np.full(9, 0.7), np.eye(9, 8)])
    gradients = target.log_density_gradient(points)[1][:, 3:]
    assert_allclose(gradients[8] - gradients[:8], np.eye(8), atol=1e-3)


@pytest.mark.parametrize(
    ("terms", "far_out"),
    [
        ("u + x - 1", [60, 20, 0.3]),
        ("u + x - 1", [20, 60, 2]),
        ("u + x - 1", [0, 0, 18]),
        ("1 + u + x", [9, 45, 30, 17, 1, -1]),
    ],
)
def test_the_density_is_smooth_wherever_warm_up_may_fling_a_chain(terms, far_out):
    """`far_out` are the logs of the sds, and then the correlations on the unconstrained scale."""
    model = build(f"y | se(2) ~ 0 + ({terms} | g)", SLOPES)
    target = st.Model(code=model.stancode).bind(model.standata, device="cpu")
    rng = np.random.default_rng(0)
    point = np.concatenate([far_out, rng.normal(size=target.dim - len(far_out))])
    move = 1e-6 * rng.normal(size=target.dim)
    (behind, _, ahead), gradients = target.log_density_gradient(point + np.outer([-1, 0, 1], move))
    assert ahead - behind == pytest.approx(2 * gradients[1] @ move, rel=0.01)


def chance_variance(mean):
    return special.expit(mean) * special.expit(-mean)


def rank_information(mean):
    below = special.expit(np.array([-np.inf, -1, 1, np.inf])[:, None] - mean)
    return (np.diff(below * (1 - below), axis=0) ** 2 / np.diff(below, axis=0)).sum(axis=0)


@pytest.mark.parametrize(
    ("formula", "family", "slope", "fisher"),
    [
        ("y ~ x + (1 | g)", "gaussian", 8, lambda mean: 1 / 4),
        ("I(y + 50 * h) ~ x + (1 | g) + (1 | h)", "gaussian", 1, lambda mean: 1 / 4),
        ("I(y + 9 * u) | weights(3) ~ x + offset(9 * u) + (1 | g)", "gaussian", 1, lambda mean: 3 / 4),
        (st.bf("y ~ x", "sigma ~ (1 | g)"), "gaussian", 1, lambda mean: 2),
        ("positive ~ x + (1 | g)", "lognormal", 1, lambda mean: 4),
        ("I(positive * (u > 0)) ~ x + (1 | g)", "hurdle_lognormal", 1, lambda mean: 2),
        ("count ~ x + (1 | g)", "poisson", 1, np.exp),
        ("dispersed ~ x + (1 | g)", "negbinomial", 0.2, lambda mean: 1 / (2 + np.exp(-mean))),
        ("hit ~ x + (1 | g)", "bernoulli", 0.5, chance_variance),
        ("hit ~ x + (1 | g)", "bernoulli", 10, chance_variance),
        ("hit ~ x + (1 | g)", st.family("categorical", refcat="1"), 2, chance_variance),
        ("rank ~ x + (1 | g)", "cumulative", 5, rank_information),
    ],
)
def test_the_estimate_is_near_fishers_information(formula, family, slope, fisher):
    table = simulated(4, 1000, sd=0.7, slope=slope)
    expected = np.bincount(table.g, np.broadcast_to(fisher(table["mean"].to_numpy()), len(table)))
    assert_allclose(st.make_standata(formula, table, family)["info_1"], expected, rtol=0.35)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ (1 | g)", {"sample_prior": "only"}),
        ("y ~ (1 | g)", {"prior": st.prior("constant(100)", class_="sigma")}),
        ("y ~ (1 | g)", {"prior": st.prior("normal(0, 5)", class_="sigma", lb=100)}),
        ("y ~ x + (1 | g)", {"prior": st.prior("constant(0)", class_="b")}),
        ("y ~ (1 | g)", {"prior": st.prior("target += normal_lpdf(sum(z_1) | 0, 0.01)", check=False)}),
        ("y ~ (1 | g)", {"stanvars": st.stanvar(scode="real first = z_1[1];", block="genquant")}),
        ("y ~ (1 | g)", {"stanvars": st.stanvar(1.0, "root_1")}),
        (st.bf("y ~ (1 | g)", sigma=100), {}),
        ("y ~ (1 | hit)", {}),
        ("y ~ (1 | u)", {}),
        ("y ~ ar() + (1 | g)", {}),
        ("y ~ (1 | mm(g, h))", {}),
        ("y ~ (1 | gr(g, dist = 'student'))", {}),
        ("y | trunc(lb = -99) ~ (1 | g)", {}),
        ("y ~ I(1e200 * x) + (1 | g)", {}),
        ("I(0 * y) ~ (1 | g)", {}),
        ("I(u > 2.2) ~ (1 | g:h:rank)", {"family": "bernoulli"}),
        ("count ~ (1 | g)", {"family": st.family("poisson", link="identity")}),
        ("y ~ (1 | g)", {"family": st.mixture("gaussian", "gaussian")}),
        (st.bf("y ~ exp(a)", "a ~ (1 | g)", nl=True), {}),
    ],
)
def test_in_doubt_the_effects_are_not_centered(formula, options):
    assert is_centered("y ~ (1 | g)", SLOPES)
    assert not is_centered(formula, SLOPES, **options)


def test_a_strong_slope_goes_first_unless_it_is_much_like_the_intercept():
    far = simulated(4, 200, sd=0).eval("x = x + 5").eval("y = y + 2 * x * g")
    assert "L_1[{2, 1}]" in st.make_stancode("y ~ (x | g)", SLOPES)
    assert "diag_pre_multiply(sd_1, L_1)" in st.make_stancode("y ~ (x | g)", far)


def test_saved_and_pooled_models_keep_the_meaning_of_their_parameters():
    first, other = build("y ~ (x | g)", SLOPES), SLOPES.assign(y=SLOPES.u)
    assert build("y ~ (x | g)", other).stancode != first.stancode
    pooled = build("y ~ (x | g)", other, learned=first.learned("bases"))
    for model in (pooled, FormulaModel.from_saved(*pooled.to_saved())):
        assert model.stancode == first.stancode
        assert_array_equal(model.standata["info_1"], first.standata["info_1"])


@pytest.mark.parametrize("sd", [0.0, 1.0])
def test_well_informed_levels_mix_quickly_at_any_sd(sd):
    counts = np.random.default_rng(1).poisson(3000 * np.random.default_rng(2).lognormal(0, sd, 24))
    table = {"count": counts, "g": np.arange(24)}
    fit = st.brm("count ~ (1 | g)", table, "poisson", chains=2, seed=1, device="cpu", progress=False)
    ess = fit.summary().loc[["b_Intercept", "sd_g__Intercept"], "ess_bulk"].min()
    assert fit.info.divergences == 0
    assert fit.info.gradient_evaluations / ess < 100


def test_centered_terms_stay_on_the_device(opencl_device):
    model = build("count ~ x + (1 + u + x | g) + (1 | h)", simulated(30, 40, sd=0, slope_sd=0.7), "poisson")
    assert "effect_triangle" in model.stancode
    cpu, device = (
        st.Model(code=model.stancode).bind(model.standata, device=one) for one in ("cpu", opencl_device)
    )
    theta = np.random.default_rng(1).normal(0, 0.5, cpu.dim)
    assert not device.host_statements
    assert_allclose(device.log_density_gradient(theta)[1], cpu.log_density_gradient(theta)[1], rtol=1e-8)
