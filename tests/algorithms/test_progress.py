import pytest

import stannite as st
from stannite.runs import progress

pytestmark = pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)


@pytest.mark.parametrize("method", ["pathfinder", "variational", "laplace_sample"])
def test_an_approximation_shows_its_work(method, capsys):
    model = st.Model(code="parameters { real z; } model { target += 7 - square(z); }")
    fit = getattr(model, method)(seed=1, device="cpu")
    last = capsys.readouterr().err.splitlines()[-1]
    assert last == f"{method}: {fit.info.gradient_evaluations:,} gradients, highest log density 7.0"
    getattr(model, method)(seed=1, device="cpu", progress=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("shown", [True, False])
def test_a_formula_passes_on_its_wish(shown, capsys):
    st.brm("y ~ 1", {"y": [1, 2, 4]}, algorithm="pathfinder", seed=1, device="cpu", progress=shown)
    assert capsys.readouterr().err.startswith("pathfinder: ") == shown
