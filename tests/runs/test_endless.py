"""A time limit or Ctrl-C ends a program that never would, and no thread goes on with it."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import stannite as st
from stannite.backends.cpu import watchdog
from stannite.backends.cpu.workspace import Workspace
from stannite.runs import stopping
from stannite.support.errors import TimeLimitError

DATA = {"n": 2 * 10**9, "N": 100_000}
SPIN = 'int k = 1; print("entered"); while (k < 9 + square({0})) k = k % 7 + 1;'
PLAIN = "model { a ~ std_normal(); }"
BLOCKS = {
    "while": f"model {{ {SPIN.format('a')} target += k - a^2; }}",
    "for": "model { for (i in 1:n) for (j in 1:n) target += sin(a * i + j); }",
    "recursion": "model { target += twice(80, a > 9) - a^2; }",
    "solver": "model { target += ode_rk45_tol(swing, [1, 0]', 0, {1e15}, 1e-9, 1e-9, n)[1, 1] * a; }",
    "one row of many": """model { for (i in 1:N) {
        int k = 1; while (i % 30000 == 0 && k < 9 + a^2) k = k % 7 + 1; target += k * sin(a * i); } }""",
    "later": f"model {{ a ~ normal(50, 1); if (a > 9) {{ {SPIN.format('a')} target += k; }} }}",
    "generated quantities": f"{PLAIN} generated quantities {{ {SPIN.format('a')} }}",
    "transformed data": PLAIN,
}


def endless(place):
    return st.Model(
        code=f"""functions {{
          int twice(int depth, int x) {{ return depth ? twice(depth - 1, x) + twice(depth - 1, x) : x; }}
          vector swing(real t, vector y) {{ return [y[2], -y[1]]'; }}
        }}
        data {{ int n, N; }}
        transformed data {{ {SPIN.format("n") * (place == "transformed data")} }}
        parameters {{ real a; }} {BLOCKS[place]}"""
    )


@pytest.fixture(autouse=True)
def _impatient_and_tidy(monkeypatch):
    monkeypatch.setattr(stopping, "_GRACE_SECONDS", 0.0)
    monkeypatch.setattr(watchdog, "_SECONDS_BETWEEN_POLLS", 0.02)
    yield
    assert not watchdog._watchdog._watches
    assert not [each for each in threading.enumerate() if each.name.startswith(("stannite-c", "stannite-d"))]


@contextmanager
def once_stuck(monkeypatch, action):
    """Calls `action` when one call of compiled code has run for a while."""
    began, done, run = {}, threading.Event(), Workspace.run

    def timed(self, *arguments, **options):
        began[self] = time.monotonic()
        try:
            return run(self, *arguments, **options)
        finally:
            del began[self]

    def wait():
        while not done.wait(0.02):
            if any(time.monotonic() > start + 0.2 for start in list(began.values())):
                return action()
        return None

    monkeypatch.setattr(Workspace, "run", timed)
    waiter = threading.Thread(target=wait)
    waiter.start()
    try:
        yield
    finally:
        done.set()
        waiter.join()


def running_out_of_time(monkeypatch):
    return once_stuck(monkeypatch, lambda: monkeypatch.setattr(stopping.Stop, "seconds_left", 0))


def pressing_ctrl_c(monkeypatch):
    return once_stuck(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))


@pytest.mark.parametrize("place", BLOCKS)
def test_the_time_limit_ends_it(place, monkeypatch):
    settings = {"chains": 2, "threads_per_chain": 2, "seed": 1, "progress": False, "device": "cpu"}
    with running_out_of_time(monkeypatch), pytest.raises(TimeLimitError, match="one of its loops") as caught:
        endless(place).sample(DATA, time_limit=99, **settings)
    assert ("  entered" in str(caught.value)) == ("print" in BLOCKS[place] or place == "transformed data")


@pytest.mark.parametrize(
    ("place", "call"),
    [
        ("later", lambda model: model.sample(DATA, progress=False, device="cpu")),
        ("while", lambda model: model.optimize(DATA, device="cpu")),
        ("while", lambda model: model.pathfinder(DATA, progress=False, device="cpu")),
        ("one row of many", lambda model: model.bind(DATA, device="cpu").log_density([0.0])),
        ("generated quantities", lambda model: model.bind(DATA, device="cpu").constrain([[0.0]] * 100)),
        ("transformed data", lambda model: model.bind(DATA, device="cpu")),
    ],
)
def test_ctrl_c_ends_it(place, call, monkeypatch):
    with pressing_ctrl_c(monkeypatch), pytest.raises(KeyboardInterrupt) as caught:
        call(endless(place))
    assert ("entered" in str(getattr(caught.value, "__notes__", ""))) == (place != "one row of many")


def test_ctrl_c_frees_the_threads_of_an_executor(monkeypatch):
    with ThreadPoolExecutor(1) as pool, pressing_ctrl_c(monkeypatch), pytest.raises(KeyboardInterrupt):
        endless("later").sample(DATA, chains=1, progress=False, device="cpu", executor=pool)


def test_a_chain_that_is_stuck_leaves_the_draws_of_the_others(monkeypatch):
    code = f"""parameters {{ real a; }}
    model {{ a ~ std_normal(); if (abs(a - 45) < 4) {{ {SPIN.format("a")} target += k; }} }}"""
    settings = {"adapt_engaged": False, "step_size": 0.1, "iter_warmup": 0, "iter_sampling": 50, "seed": 1}
    with running_out_of_time(monkeypatch), pytest.warns(st.StanniteWarning):
        fit = st.Model(code=code).sample(
            chains=2,
            inits=[{"a": 0}, {"a": 50}],
            parallel_chains=2,
            time_limit=99,
            progress=False,
            **settings,
        )
    assert fit.info.partial and fit.variable("a").shape == (1, 50)
