"""Sums on a device: every kind of segmented sum, against NumPy, at sizes that take different launches."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, expit, log_expit

import stannite as st
from stannite.backends.opencl import runtime

GROUPED = """
data {
  int N; int K; int A; int B; int use;
  matrix[N, K] X; array[N] int a; array[N] int b; array[N] int y;
}
parameters { vector[K] beta; vector[A] u; matrix[A, B] w; vector[B] v; real s; }
model {
  vector[N] eta = X * beta + u[a];
  for (n in 1:N) {
    eta[n] += w[a[n], b[n]] * s;
    if (y[n]) eta[n] += v[b[n]];
  }
  if (N > use) y ~ bernoulli_logit(eta);
}
"""
RECURRENT = """
data { int N; vector[N] y; } parameters { real rho; }
model {
  real level = 0;
  for (n in 1:N) level = rho * level^2 + 1;
  y ~ normal(level, 1);
}
"""
WIDE = 40  # too many columns to be specialized on


def grouped_case(rows, groups, seed=0):
    rng = np.random.default_rng(seed)
    a, b, y = rng.integers(groups, size=rows), rng.integers(3, size=rows), rng.integers(2, size=rows)
    x = rng.normal(size=(rows, WIDE)) / 6
    beta, u, w, v = (
        rng.normal(size=WIDE),
        rng.normal(size=groups),
        rng.normal(size=(groups, 3)),
        rng.normal(size=3),
    )
    scale, sign = 0.7, 2 * y - 1
    eta = x @ beta + u[a] + w[a, b] * scale + y * v[b]
    slope = sign * expit(-sign * eta)
    gradient = [
        x.T @ slope,
        np.bincount(a, slope, groups),
        np.bincount(a + groups * b, slope * scale, 3 * groups),
        np.bincount(b, slope * y, 3),
        [slope @ w[a, b]],
    ]
    data = {"N": rows, "K": WIDE, "A": groups, "B": 3, "use": 0, "X": x, "a": a + 1, "b": b + 1, "y": y}
    theta = np.concatenate([beta, u, w.ravel(order="F"), v, [scale]])
    return data, theta, log_expit(sign * eta).sum(), np.concatenate(gradient)


def assert_right(target, theta, log_density, gradient):
    values, gradients = target.log_density_gradient(np.stack([theta, 0 * theta, theta]))
    np.testing.assert_allclose(values[0], log_density, rtol=1e-12)
    np.testing.assert_allclose(gradients[0], gradient, rtol=1e-9, atol=1e-10)
    assert np.array_equal(gradients[0], gradients[2])
    assert np.array_equal(gradients[0], target.log_density_gradient(theta)[1])


@pytest.mark.parametrize(("rows", "groups"), [(0, 2), (1, 1), (37, 50), (9000, 2), (9000, 3000)])
def test_segmented_sums_match_numpy_and_leave_nothing_on_the_host(device, rows, groups):
    data, *expected = grouped_case(rows, groups)
    target = st.Model(code=GROUPED).bind(data, device=device)
    assert target.host_statements == []
    assert_right(target, *expected)


def test_kernels_are_right_with_one_work_item_in_a_group(monkeypatch, opencl_device):
    geometry = runtime.geometry
    monkeypatch.setattr(
        runtime, "geometry", lambda kernel, sizes, _, local: geometry(kernel, sizes, 1, local)
    )
    data, *expected = grouped_case(1500, 7)
    assert_right(st.Model(code=GROUPED).bind(data, device=opencl_device), *expected)


def test_a_recurrence_stays_on_the_host_and_is_named(opencl_device):
    y, rho = np.array([0.5, 1.5, 2.5]), 0.3
    target = st.Model(code=RECURRENT).bind({"N": 3, "y": y}, device=opencl_device)
    assert target.host_statements == ["line 5: for (n in 1:N) level = rho * level^2 + 1;"]
    assert "host: " in target.explain()
    residuals = y - (1 + rho * (1 + rho) ** 2)
    log_density = -0.5 * (residuals @ residuals + 3 * np.log(2 * np.pi))
    assert_right(target, np.array([rho]), log_density, [residuals.sum() * (1 + rho) * (1 + 3 * rho)])


def test_generated_quantities_over_rows_draw_in_parallel_on_the_device(device):
    code = """
    data { int N; vector[N] x; } parameters { real slope; }
    generated quantities {
      vector[N] noisy;
      for (n in 1:N) noisy[n] = normal_rng(slope * x[n], 1);
      array[N] real again = gamma_rng(1 + x, 1);
      real<upper=50> small = slope;
    }
    """
    x, slopes = np.linspace(0, 1, 300), np.linspace(-2, 2, 70)
    target = st.Model(code=code).bind({"N": len(x), "x": x}, device=device)
    drawn = target.constrain(slopes[:, None], seed=1)
    stages = target._bound.compile_quantities()[1].manifest["outline"]
    assert any(stage["heavy"] for stage in stages) == (device != "cpu")
    assert not any(stage["on_host"] for stage in stages)
    uniforms = [stats.norm.cdf(drawn["noisy"] - slopes[:, None] * x), stats.gamma.cdf(drawn["again"], 1 + x)]
    assert all(stats.kstest(each.ravel(), "uniform").pvalue > 0.001 for each in uniforms)
    neighbours = [uniforms[0][1:, 1:], uniforms[0][1:, :-1], uniforms[0][:-1, 1:], uniforms[1][1:, 1:]]
    assert np.abs(np.corrcoef([each.ravel() for each in neighbours]) - np.eye(4)).max() < 0.03
    with pytest.raises(st.DataError, match=r"draw 2 .* `small` is 51, but must be at most 50"):
        target.constrain([[0.0], [51.0]])


def test_a_rejection_in_some_rows_is_warned_of_and_explained(device):
    code = """
    data { int N; vector[N] least; } parameters { real x; }
    model { x ~ std_normal(); for (n in 1:N) if (x < least[n]) reject("too low"); }
    """
    data = {"N": 50, "least": np.linspace(-3, 0, 50)}
    with pytest.warns(st.StanniteWarning):
        fit = st.Model(code=code).sample(
            data, chains=1, iter_warmup=100, seed=1, device=device, progress=False
        )
    assert fit.variable("x").min() >= 0
    assert any("rejected" in warning and "`fit.output(1)`" in warning for warning in fit.warnings)
    assert ("too low" if device == "cpu" else "called `reject`") in fit.output(1)


def test_rows_with_long_arrays_and_recurrences_of_their_own_run_on_the_device(device):
    code = """
    data { int G; int T; matrix[G, T] Y; array[G] int pick; } parameters { real rho; vector[T] u; }
    model {
      for (g in 1:G) {
        real level = 0;
        vector[T] errors;
        for (t in 1:T) {
          errors[t] = Y[g, t] - level - u[t];
          level = rho * (level + errors[t]);
        }
        target += log_softmax(errors)[pick[g]];
      }
    }
    """
    rng = np.random.default_rng(2)
    table, pick, theta = (
        rng.normal(size=(300, WIDE)),
        rng.integers(WIDE, size=300),
        rng.normal(size=WIDE + 1) / 3,
    )

    def log_density(theta):
        rho, shifted = theta[0], table - theta[1:]
        errors = shifted - rho * np.pad(shifted, [(0, 0), (1, 0)])[:, :-1]
        return np.sum(errors[np.arange(300), pick] - np.log(np.exp(errors).sum(axis=1)))

    gradient = [log_density(theta + step).imag / 1e-20 for step in 1e-20j * np.eye(WIDE + 1)]
    target = st.Model(code=code).bind({"G": 300, "T": WIDE, "Y": table, "pick": pick + 1}, device=device)
    assert target.host_statements == []
    assert_right(target, theta, log_density(theta), gradient)


def test_a_factorization_of_constant_size_stays_on_the_device(opencl_device):
    code = """
    data { matrix[20, 20] S; } parameters { real a; }
    model { target += sum(cholesky_decompose(add_diag(S, exp(a)))); }
    """
    target = st.Model(code=code).bind({"S": np.ones((20, 20))}, device=opencl_device)
    assert target.host_statements == []
    assert target.log_density([0.0]) == pytest.approx(np.linalg.cholesky(1 + np.eye(20)).sum())


@pytest.mark.parametrize(
    ("counts", "entries"), [([], 0), ([3], 1), ([7, 2, 2, 5, 7, 4, 4] * 30, 6), ([0, 9, 40_000_000, 9], 4)]
)
def test_terms_of_a_count_alone_are_tabulated(opencl_device, counts, entries):
    code = """
    data { int N; array[N] int y; vector[N] x; } parameters { real b; real shape; }
    model { target += neg_binomial_2_log_lpmf(y | b * x, shape); }
    """
    y, x = np.array(counts, int), np.linspace(0.5, 2, len(counts))
    target = st.Model(code=code).bind({"N": len(y), "y": y, "x": x}, device=opencl_device)
    mean, shape = np.exp(0.7 * x), 2.5
    share = shape / (mean + shape)
    by_shape = digamma(y + shape) - digamma(shape) + np.log(share) + (mean - y) / (mean + shape)
    value, gradient = target.log_density_gradient(np.array([0.7, shape]))
    np.testing.assert_allclose(value, stats.nbinom.logpmf(y, shape, share).sum(), rtol=1e-12)
    np.testing.assert_allclose(gradient, [x @ ((y - mean) * share), by_shape.sum()], rtol=1e-11)
    lengths = [length for name, length in target._bound.gradient.sizes.lengths.items() if "table" in name]
    assert set(lengths) == {entries} or len(y) < 2


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize(
    ("last", "stored"),
    [(-128, "int8"), (128, "int16"), (0.5, "float32"), (-0.0, "float32"), (2**24 + 1, None), (0.1, None)],
)
def test_long_data_are_stored_in_the_narrowest_exact_type(opencl_device, precision, last, stored):
    code = """
    data { int N; vector[N] x; array[N] int k; vector[N] z; } parameters { real b; }
    model { for (n in 1:N) target += square(b * x[n]) + b * k[n] * z[n]; }
    """
    rng = np.random.default_rng(0)
    x, k = np.append(rng.integers(-9, 100, 40_000), last) + -0.0, rng.integers(-100, 200, 40_001)
    z = rng.uniform(size=len(x))  # so that no rows repeat
    target = st.Model(code=code).bind(
        {"N": len(x), "x": x, "k": k, "z": z}, device=opencl_device, precision=precision
    )
    held = {name: each.name for (name, _), each in target._bound.gradient.data.types.items()}
    assert (held["data:x"], held["data:k"]) == (
        stored or {"double": "float64", "single": "float32"}[precision],
        "int16",
    )
    expected = [0.25 * x @ x + 0.5 * k @ z, x @ x + k @ z]
    found = np.hstack(target.log_density_gradient(np.array([0.5])))
    np.testing.assert_allclose(found, expected, rtol=1e-13 if precision == "double" else 1e-6)


def test_a_check_still_keeps_a_later_loop_from_running_for_ever(opencl_device):
    code = """
    data { int N; vector[N] x; } parameters { real s; }
    model {
      for (n in 1:N) {
        real left = x[n];
        target += normal_lpdf(x[n] | 0, s);
        int halvings = 0;
        while (left * s < 1 && halvings < 2000000000) { left *= 2; halvings += 1; }
        target += halvings;
      }
    }
    """
    x = np.array([0.3, 0.6, 2.0])
    target = st.Model(code=code).bind({"N": 3, "x": x}, device=opencl_device)
    found = target.log_density(np.array([[1.0], [-1.0]]))
    np.testing.assert_allclose(found, [stats.norm.logpdf(x).sum() + 3, -np.inf], rtol=1e-13)


def test_a_prior_with_a_scale_for_each_effect_takes_no_kernel_of_its_own(opencl_device):
    def kernels(scale):
        code = f"""
        data {{ int N; int J; vector[N] x; array[N] int g; vector[J] s; }} parameters {{ vector[J] u; }}
        model {{ u ~ normal(0, {scale}); x ~ logistic(u[g], 1); }}
        """
        data = {
            "N": 90,
            "J": 45,
            "x": np.linspace(-1, 1, 90),
            "g": np.arange(90) % 45 + 1,
            "s": np.arange(1.0, 46),
        }
        return len(st.Model(code=code).bind(data, device=opencl_device)._bound.gradient.steps(1))

    assert kernels("s") == kernels("1")
