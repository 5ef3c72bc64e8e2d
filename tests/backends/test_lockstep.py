"""On a CPU, chains that share one read of large data give the draws that they would give apart."""

import numpy as np
import pytest

import stannite as st
from stannite.backends.cpu import lockstep

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")

ROWS, COLUMNS = 2100, 130  # several chunks, of several rounds
# The first rejects in a pass over the table, and the second before it.
COUNTS = """data { int N; int P; array[N] row_vector[P] x; array[N] int y; }
parameters { vector[P] b; real base; }
model { b ~ normal(0, 0.1); for (n in 1:N) y[n] ~ poisson(0.3 + base + exp(x[n] * b)); }"""
TWO_TABLES = """data { int N; int P; matrix[N, P] x; vector[N] w; array[N] int y; }
parameters { vector[P] b; real slope, spread; }
model { b ~ normal(0, spread + 0.2); y ~ poisson_log_glm(x, 0, b); w ~ normal(slope * x[:, 1], 1); }"""


@pytest.fixture
def draws(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.3, (ROWS, COLUMNS))
    data = {"N": ROWS, "P": COLUMNS, "x": x, "y": rng.poisson(0.3, ROWS), "w": rng.normal(size=ROWS)}
    alone, leap = [], lockstep.LockstepEngine.leap
    monkeypatch.setattr(lockstep.LockstepEngine, "leap", lambda *each: (alone.append(each[1]), leap(*each)))

    def run(code, cached_bytes, **threads):
        monkeypatch.setattr(lockstep, "CACHED_BYTES", cached_bytes)
        alone.clear()
        options = {"iter_warmup": 12, "iter_sampling": 5, "max_treedepth": 3, "inits": 0.1, "progress": False}
        fit = st.Model(code=code).sample(data, chains=3, seed=1, device="cpu", **options, **threads)
        return fit.stan_variable("b").tobytes(), [fit.output(chain) for chain in (1, 2, 3)], bool(alone)

    return run


@pytest.mark.parametrize("code", [COUNTS, TWO_TABLES], ids=["counts", "two tables"])
def test_draws_and_rejections_are_the_same_with_any_threads(draws, code):
    *apart, repeated = draws(code, np.inf)
    assert not repeated
    for threads in (1, 3):
        *together, repeated = draws(code, 8 * ROWS * COLUMNS, parallel_chains=threads, threads_per_chain=1)
        assert repeated
        assert together == apart


def test_a_program_that_prints_keeps_each_chains_output(draws):
    _, outputs, repeated = draws(TWO_TABLES[:-1] + 'print("slope ", slope); }', 0)
    assert not repeated
    assert all(output.count("slope ") > 17 for output in outputs)
