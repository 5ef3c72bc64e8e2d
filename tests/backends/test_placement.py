"""What `device="auto"` chooses, and what `explain` says of it."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from backends.pretending import DATA_CENTER, FEEBLE, pretend

import stannite as st
from stannite.backends import devices
from stannite.backends.opencl import machine, runtime
from stannite.backends.opencl.probe import device_speeds
from stannite.runtime import selection
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest

ROWS = st.Model(
    code="data { int N; vector[N] x; array[N] int y; } parameters { real b; }\nmodel { y ~ bernoulli_logit(b * x); }"
)
PROCESS = st.Model(
    code="""data { int N1; array[N1] real x1; vector[N1] y1; }
parameters { real<lower=0> alpha; real<lower=0> rho; real<lower=0> sigma; }
model {
  matrix[N1, N1] K_1 = gp_exp_quad_cov(x1, alpha, rho);
  real sq = square(sigma);
  vector[N1] r_v_1 = rep_vector(sq, N1);
  matrix[N1, N1] K_2 = diag_matrix(r_v_1);
  matrix[N1, N1] K = K_1 + K_2;
  matrix[N1, N1] L_K = cholesky_decompose(K);
  vector[N1] L_K_div_y1 = mdivide_left_tri_low(L_K, y1);
  row_vector[N1] L_K_div_y1_T = L_K_div_y1';
  row_vector[N1] K_div_y1 = mdivide_right_tri_low(L_K_div_y1_T, L_K);
  vector[N1] K_div_y1_T = K_div_y1';
  target += -dot_product(K_div_y1_T, y1);
}"""
)
RECURRENCE = st.Model(
    code="""data { int N; int T; vector[N] x; array[N] int y; }
parameters { real b; vector[T] shocks; }
model {
  vector[T] level = shocks; for (t in 2:T) level[t] += b * level[t %/% 2];
  level = tanh(level);
  for (t in 2:T) level[t] += b * level[t %/% 2];
  y ~ bernoulli_logit(level[T] * x);
}"""
)
QUANTITIES = st.Model(
    code="""data { int N; vector[N] x; } parameters { real b; } model { b ~ std_normal(); }
generated quantities { vector[N] z = tanh(b * x); }"""
)


def rows(count):
    return {"N": count, "x": np.cos(np.arange(count)), "y": np.arange(count) % 2}


def points(count):
    return {"N1": count, "x1": np.linspace(0, 9, count), "y1": np.cos(np.arange(count))}


@pytest.mark.parametrize(
    ("model", "data", "speeds", "moves"),
    [
        (ROWS, rows(500), DATA_CENTER, False),
        (ROWS, rows(300_000), DATA_CENTER, True),
        (ROWS, rows(300_000), FEEBLE, False),
        (PROCESS, points(20), DATA_CENTER, False),
        (PROCESS, points(600), DATA_CENTER, True),
        (PROCESS, points(600), FEEBLE, False),
        (RECURRENCE, rows(30_000) | {"T": 50}, DATA_CENTER, False),
        (RECURRENCE, rows(3_000_000) | {"T": 50}, DATA_CENTER, True),
    ],
)
def test_auto_weighs_the_work_against_the_device(monkeypatch, opencl_device, model, data, speeds, moves):
    pretend(monkeypatch, opencl_device, speeds)
    assert model.bind(data).device == (opencl_device if moves else "cpu")


def test_a_small_gain_is_worth_the_builds_only_in_a_long_run(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER)
    assert "less time than its kernels take to build" in ROWS.bind(rows(20_000)).explain()
    long = BoundModel(ROWS._program, rows(20_000), DeviceRequest(iterations=100_000))
    assert long.compile().device.id == opencl_device


def test_a_small_model_does_not_even_look_for_devices(monkeypatch):
    monkeypatch.setattr(devices, "_discover", lambda: pytest.fail("it looked"))
    assert ROWS.bind(rows(200)).device == "cpu"


def test_a_small_loop_beside_a_recurrence_stays_with_it(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER)
    data = rows(3_000_000) | {"T": 50}
    target, theta = RECURRENCE.bind(data), np.linspace(-1, 1, 51)
    assert sorted(line[:6] for line in target.host_statements) == ["line 4", "line 5", "line 6"]
    assert [line[:6] for line in RECURRENCE.bind(data, device=opencl_device).host_statements] == [
        "line 4",
        "line 6",
    ]
    expected = RECURRENCE.bind(data, device="cpu").log_density_gradient(theta)
    np.testing.assert_allclose(np.hstack(target.log_density_gradient(theta)), np.hstack(expected), rtol=1e-9)
    text = target.explain()
    assert "tanh(level);\n      host: a device would not speed it up" in text
    assert "level[t %/% 2];\n      host: its iterations depend on each other" in text
    assert "level[T] * x);\n      device: it is fast there" in text
    assert "Transfers for each gradient: 0 " not in text


def test_explain_shows_the_passes_the_kernels_and_that_nothing_crosses(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER)
    heading, places, passes, kernels, moved, _ = PROCESS.bind(points(600)).explain().split("\n\n")
    assert "on the CPU" in heading and f"on {opencl_device}" in heading
    assert "L_K = cholesky_decompose(K);\n      device: it is fast there" in places
    assert all(f"line {number}:" in places for number in range(4, 15)) and "host" not in places
    assert "x1" in passes.splitlines()[1] and passes.endswith("nothing: stop")
    assert "Cholesky factorization; line 9" in kernels and "measured" not in kernels
    assert moved.startswith("Transfers for each gradient: 0 bytes")


def test_quantities_run_on_the_card_that_has_the_gradient(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER)
    (quick,), _ = devices._discover()
    roomy = replace(quick, id="opencl:9:9", memory_bytes=2 * quick.memory_bytes)
    monkeypatch.setattr(devices, "_discover", lambda: ([roomy, quick], ""))
    monkeypatch.setattr(selection, "speeds_of", lambda each: FEEBLE if each == roomy else DATA_CENTER)
    target = QUANTITIES.bind(rows(100), device="gpu")
    assert target.device == opencl_device and f"Generated quantities, on {opencl_device}" in target.explain()
    np.testing.assert_allclose(target.constrain([0.5])["z"], np.tanh(0.5 * rows(100)["x"]))


def test_transformed_parameters_go_to_a_card_only_if_they_repay_its_build(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER)
    model = st.Model(
        code="""data { int N; vector[N] x; } parameters { real b; }
        transformed parameters { vector[N] z = tanh(b * x); } model { b ~ std_normal(); }"""
    )
    for count, place in ((100, "cpu"), (3_000_000, opencl_device)):
        assert model.bind(rows(count), device="gpu")._bound.compile_quantities()[0].device.id == place


def test_quantities_are_explained_for_as_many_draws_as_they_were_placed(monkeypatch, opencl_device):
    """Launches this slow pay for many draws together, but not for four."""
    pretend(monkeypatch, opencl_device, DATA_CENTER._replace(launch=1e-3))
    text = QUANTITIES.bind(rows(1_000_000)).explain().split("\n\n")[-1]
    assert f"on {opencl_device}" in text and "device: it is fast there" in text and "host" not in text


def test_a_line_inside_a_loop_has_that_loops_place(opencl_device):
    code = """data { int N; vector[N] x; } parameters { real b; }
    model {
      real level = 0;
      for (n in 1:N) {
        level = tanh(b * level + x[n]);
      }
      target += level;
    }"""
    text = st.Model(code=code).bind(rows(50), device=opencl_device).explain()
    assert "x[n]);\n      host: its iterations depend on each other" in text


def test_explain_tells_of_rows_that_repeat():
    text = ROWS.bind(rows(600) | {"x": np.ones(600)}, device="cpu").explain()
    assert "the 2 distinct ones of 600\n  line 2: model" in text


def test_a_profile_times_every_step(device):
    kernels = next(
        part
        for part in ROWS.bind(rows(5000), device=device).explain(profile=True).split("\n\n")
        if "of a gradient" in part
    )
    assert all("easured" in line for line in kernels.splitlines()[1:])


def test_large_algebra_in_transformed_data_runs_on_the_device(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER._replace(launch=0, round_trip=0, bus=1e15))
    monkeypatch.setattr(selection, "_QUICKEST_SINGLE_OPERATION", 0)
    code = """
    data { int N1; array[N1] real x1; vector[N1] y1; }
    transformed data {
      matrix[N1, N1] K = add_diag(gp_exp_quad_cov(x1, 1.0, 1.0), 1);
      real form = quad_form(inverse_spd(K), y1);
    }
    parameters { real a; }
    model { target += a * form; }
    """
    data = points(70)
    target = st.Model(code=code).bind(data)
    cov = np.exp(-0.5 * np.subtract.outer(data["x1"], data["x1"]) ** 2) + np.eye(70)
    assert target.log_density([1.0]) == pytest.approx(
        data["y1"] @ np.linalg.solve(cov, data["y1"]), rel=1e-12
    )
    for routine in ("Cholesky factorization", "triangular solve", "matrix product"):
        assert f"but for a {routine} of 70 × 70, on {opencl_device}" in target.explain()


def test_a_device_is_measured_once(opencl_device):
    speeds = device_speeds(opencl_device)
    assert min(speeds) > 0 and speeds == device_speeds(opencl_device)


@pytest.mark.parametrize(("count", "groups"), [(40, 3), (50_000, 3), (50_000, 4000)])
def test_the_cost_model_counts_the_launches_that_are_made(monkeypatch, opencl_device, count, groups):
    monkeypatch.setattr(runtime, "_LARGEST_GROUP_ON_A_CPU", 256)
    model = st.Model(
        code="""data { int N, K; vector[N] x; array[N] int y, g; } parameters { real b; vector[K] u; }
        model { u ~ std_normal(); y ~ bernoulli_logit(b * x + u[g]); }"""
    )
    data = rows(count) | {"K": groups, "g": 1 + np.arange(count) % groups}
    bound = model.bind(data, device=opencl_device)._bound
    surveyed = bound.survey(bound.job)
    made, launcher = [], machine.launcher
    monkeypatch.setattr(machine, "launcher", lambda *given: made.append(len(given[-1])) or launcher(*given))
    with warnings.catch_warnings(action="ignore", category=st.StanniteWarning):
        model.sample(
            data, device=opencl_device, chains=1, metric="diag_e", iter_warmup=0, iter_sampling=1,
            adapt_engaged=False, step_size=10, progress=False,
        )  # fmt: skip
    assert surveyed.launches((), surveyed) == max(made)
