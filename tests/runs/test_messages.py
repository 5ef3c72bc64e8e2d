"""The compiler's warnings, and what a program printed before it failed, reach the user."""

import warnings

import pytest

import stannite as st
from stannite.cli import main

HALVING = "parameters { real a; } model { a ~ normal(1 / 2, 1); }"
CANNOT_START = """transformed data { print("set up"); } parameters { real a; }
model { print("at ", a); a ~ normal(0, -exp(a)); }"""


def test_each_model_warns_once_at_the_users_line():
    for _ in range(2):
        with pytest.warns(st.StanniteWarning, match="drops the remainder") as shown:
            st.Model(code=HALVING).optimize()
        assert [each.filename for each in shown] == [__file__]


def test_a_formula_warns_once_of_the_users_own_code():
    halving = st.stanvar(scode="int half = 7 / 2;", block="tdata")
    with warnings.catch_warnings(record=True, action="always") as shown:
        fit = st.brm("y ~ 1", {"y": range(30)}, stanvars=halving, chains=1, iter=200, progress=False)
        fit.kfold(K=2), fit.predict()
    assert [each.filename for each in shown if "remainder" in str(each.message)] == [__file__]


@pytest.mark.filterwarnings("default")
def test_the_command_shows_warnings_once_and_what_was_printed(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "m.stan").write_text(CANNOT_START.replace("(0,", "(1 / 2,"))
    monkeypatch.setattr("sys.argv", ["stannite", "sample", str(path), "--no-progress"])
    with pytest.raises(SystemExit):
        main()
    said = capsys.readouterr().err
    assert said.count("drops the remainder") == 1 and "printed:\n  set up\n  at " in said


@pytest.mark.parametrize("method", ["sample", "optimize", "laplace_sample", "pathfinder", "variational"])
def test_a_failed_start_shows_the_first_and_last_lines(method):
    with pytest.raises(st.SamplingError, match="printed:\n  set up\n  at ") as caught:
        getattr(st.Model(code=CANNOT_START), method)(seed=1, device="cpu")
    assert len(str(caught.value).splitlines()) < 30


@pytest.mark.parametrize(
    "code",
    [
        'transformed data { print("seen"); reject("no"); }',
        'parameters { real a; } model { a ~ normal(9, 1); if (a > 5) { print("seen"); fatal_error("no"); } }',
        """functions { real down(real x) { return down(x + 1) + 1; } }
        generated quantities { print("seen"); real x = down(0); }""",
    ],
)
def test_other_failures_show_it_too(code):
    with pytest.raises(st.StanniteError, match="printed:\n  seen"):
        st.Model(code=code).sample(seed=1, progress=False, device="cpu")
