"""Programs that between them use every kind of kernel. As a script, it runs them on a weak OpenCL device."""

import os
import subprocess
import sys
import warnings

import numpy as np

import stannite as st


def table(rows):
    rng = np.random.default_rng(0)
    groups = {"J": 5, "g": rng.integers(1, 6, rows), "h": rng.integers(1, 6, rows)}
    return {"N": rows, "X": rng.normal(size=(rows, 3)), "y": rng.poisson(2, rows), **groups}


DATA = "data { int N; int J; matrix[N, 3] X; array[N] int g; array[N] int h; array[N] int y; }"
MODELS = {
    "rows": (DATA + "parameters { vector[3] b; } model { y ~ poisson_log(X * b); }", table),
    "groups": (
        DATA
        + """parameters { vector[3] b; vector[J] u; simplex[J] v; real<lower=0> shape; }
        model { u ~ student_t(3, 0, 1); shape ~ gamma(2, 1); y ~ neg_binomial_2_log(X * b + u[g] + v[h], shape); }""",
        table,
    ),
    "scans": (
        DATA
        + """parameters { real<lower=0, upper=1> decay; sum_to_zero_vector[N] z; }
        model { vector[N] v = z; for (n in 2:N) v[n] += decay * v[n - 1]; y ~ poisson_log(v - log_sum_exp(z)); }""",
        lambda rows: table(5 * rows),
    ),
    "ragged": (
        DATA
        + """parameters { real a; vector[J] u; }
        model {
          for (n in 1:N) {
            real level = X[n, 1];
            for (t in 1:min(y[n], n)) { level = level * level / 9 + a * u[g[n + 1 - t]]; target += -square(level); }
          }
        }""",
        lambda rows: table(rows // 4),
    ),
    "series": (
        DATA
        + """parameters { real a; vector[J] u; }
        model {
          vector[N] path; vector[N] packed = X[, 2]; real level = a; int pos = 0;
          for (n in 1:N) { if (y[n] != 2) level = u[g[n]]; level = level * level / 9 + X[n, 1]; path[n] = level; }
          for (n in 2:N) if (h[n] == 1) path[n] *= path[n - 1];
          for (n in 1:N) for (t in 1:y[n] %/% 3) { pos += 1; packed[pos] = a * t * path[n]; }
          target += -dot_self(packed);
        }""",
        lambda rows: table(rows // 4),
    ),
    "dense": (
        DATA
        + """parameters { real<lower=0> s; }
        model { X[, 1] ~ multi_normal(X[, 2], add_diag(gp_exp_quad_cov(to_array_1d(X[, 3]), s, 1.0), 1)); }""",
        lambda rows: table(rows // 8),
    ),
}
WITHOUT_SCANS = {name: model for name, model in MODELS.items() if name != "scans"}
# For compilers that inline every call, and so take minutes over special functions, or the sampler, in pairs of floats.
LIGHT_MODELS = WITHOUT_SCANS | {
    "groups": (
        DATA + "parameters { vector[J] u; vector[J] v; } model { y ~ poisson_log(u[g] + v[h]); }",
        table,
    )
}
SETS = {
    "all": MODELS,
    "light": LIGHT_MODELS,
    "scans": {"scans": MODELS["scans"]},
    "no scans": WITHOUT_SCANS,
    "idle work-items": {
        "wide": (
            """data { int N; int P; matrix[N, P] X; vector[N] y; } parameters { vector[P] b, c; }
            model { y ~ student_t(4, X * b, exp(X * c)); }""",
            lambda _: {
                "N": 203,
                "P": 1001,
                "X": np.sin(np.arange(203 * 1001)).reshape(203, -1) / 50,
                "y": np.cos(np.arange(203)),
            },
        )
    },
}


def representative_set(precision, *prefix, models="all", **environment):
    command = [*prefix, sys.executable, __file__, precision, models]
    usual = {name: value for name, value in os.environ.items() if not name.startswith("POCL_EXTRA")}
    done = subprocess.run(command, env=usual | environment, capture_output=True, text=True)
    complaints = [each for each in done.stderr.splitlines() if not each.startswith("MESA: warning")]
    assert (done.returncode, complaints) == (0, []), done.stderr
    return done.stdout


def check_the_sampler(device, precision):
    short = {
        "chains": 2,
        "iter_warmup": 3,
        "iter_sampling": 3,
        "max_treedepth": 2,
        "seed": 1,
        "progress": False,
    }
    model, data = st.Model(code=MODELS["rows"][0]), table(40)
    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        draws = model.sample(data, device=device.id, precision=precision, **short).variable("b")
        np.testing.assert_allclose(draws, model.sample(data, device="cpu", **short).variable("b"), atol=1e-3)


def main(precision, models):
    from stannite.backends.opencl import driver

    device = min(driver.discover()[0], key=lambda each: each.handle.max_work_group_size)
    for code, make_data in SETS[models].values():
        model, data = st.Model(code=code), make_data(300)
        target = model.bind(data, device=device.id, precision=precision)
        theta = np.random.default_rng(1).uniform(-0.5, 0.5, (2, target.dim))
        found, exact = (
            target.log_density_gradient(theta),
            model.bind(data, device="cpu").log_density_gradient(theta),
        )
        tolerance = 1e-11 if precision == "double" else 1e-5
        for ours, right in zip(found, exact, strict=True):
            np.testing.assert_allclose(ours, right, atol=tolerance * np.abs(right).max(), rtol=0)
    if models in ("all", "no scans"):
        check_the_sampler(device, precision)
    print(f"{device.name}, largest group {device.handle.max_work_group_size}, {target.precision}")


if __name__ == "__main__":
    main(*sys.argv[1:])
