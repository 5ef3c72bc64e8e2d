import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import stannite as st
from stannite.cli import main

PROGRAM = """\
data { int N; vector[N] y; }
parameters { real mu; }
model { y ~ normal(mu, 1); }
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def stannite(tmp_path, monkeypatch, capfd):
    """Runs the command in a folder that holds a table, a program and its data."""
    monkeypatch.chdir(tmp_path)
    rng, dose = np.random.default_rng(1), np.arange(40) % 2
    table = {"y": 2 * dose + rng.normal(0, 0.3, 40), "dose": np.array(["low", "high"])[dose]}
    pd.DataFrame(table).to_csv("trial.csv", index=False)
    Path("mean.stan").write_text(PROGRAM)
    Path("mean.json").write_text(json.dumps({"N": 4, "y": [1, 2, 3, 6]}))
    Path("short.json").write_text(json.dumps({"N": 4, "y": [1]}))
    Path("broken.stan").write_text(PROGRAM.replace("(mu,", "(nu,"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stannite", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capfd.readouterr())

    return run


def test_output_keeps_an_earlier_fit_and_refuses_the_name_of_another_format(stannite):
    command = ("sample", "mean.stan", "--data", "mean.json", "--device", "cpu", "--chains", "1")
    refused = stannite(*command, "-o", "res.xlsx")
    assert refused.status == 1 and "`.xlsx`" in refused.err and not list(Path().glob("res*"))
    for seed in "12":
        assert stannite(*command, "--seed", seed, "-o", "res.nc").status == 0
    assert [st.load(name).info.seed for name in ("res.replaced-1.nc", "res.nc")] == [1, 2]


def test_fit_takes_levels_and_priors_and_saves_what_summary_prints(stannite):
    fitted = stannite(
        *("fit", "y ~ dose", "trial.csv", "--factor", "dose=low,high", "--seed", "3", "--chains", "2"),
        *("--prior", "normal(0.5, 0.001), class=sigma, lb=0.1", "--prior", "normal(0, 5), coef='dosehigh'"),
        *("--iter", "300", "--max-treedepth", "2", "--device", "cpu", "-o", "fit.nc"),
    )
    assert fitted.status == 0
    assert "Reference levels: dose = low" in fitted.out
    assert fitted.err.count("`--max-treedepth 4`") == 1
    assert "Warning" not in fitted.out
    assert "normal_lpdf(b | 0, 5)" in st.load("fit.nc").stancode().replace("b[1]", "b")

    summarized = stannite("summary", "fit.nc")
    assert summarized.out == fitted.out
    assert "maximum tree depth" in summarized.err
    table = stannite("summary", "fit.nc", "--csv", "--variable", "b_dosehigh", "--variable", "sigma").out
    means = pd.read_csv(io.StringIO(table), index_col="variable")["mean"]
    assert means.to_dict() == pytest.approx({"b_dosehigh": 2, "sigma": 0.5}, rel=0.1)


def test_sample_gives_the_draws_of_the_library(stannite):
    sampled = stannite("sample", "mean.stan", "--data", "mean.json", "--seed", "2", "--output", "fit.nc")
    fit = st.Model(code=PROGRAM).sample("mean.json", seed=2, progress=False)
    assert (sampled.status, sampled.out) == (0, f"{fit}\n")
    assert st.load("fit.nc").draws().equals(fit.draws())
    assert fit.variable("mu").mean() == pytest.approx(3, abs=0.05)


def test_summary_reads_a_checkpoint(stannite):
    sampled = stannite("sample", "mean.stan", "--data", "mean.json", "--seed", "2", "--checkpoint", "run")
    summarized = stannite("summary", "run")
    (row,) = [line for line in sampled.out.splitlines() if line.startswith("mu")]
    assert summarized.status == 0 and row in summarized.out


def test_advice_names_flags(stannite, monkeypatch):
    monkeypatch.setattr("stannite.backends.devices._discover", lambda: ([], ""))
    assert "or use `--device cpu`." in stannite("fit", "y ~ dose", "trial.csv", "--device", "gpu").err


def test_check_explain_and_devices_report_on_standard_output(stannite):
    assert stannite("check", "mean.stan") == (0, "mean.stan: syntax and types are valid.\n", "")
    explanation = st.Model(file="mean.stan").bind("mean.json", device="cpu").explain()
    assert (
        stannite("explain", "mean.stan", "--data", "mean.json", "--device", "cpu").out == f"{explanation}\n"
    )
    listed = [line.split()[0] for line in stannite("devices").out.splitlines()[1:]]
    assert listed == [device.id for device in st.devices()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "y ~ dos", "trial.csv"], "Did you mean `dose`"),
        (["fit", "y ~ dose", "absent.csv"], "absent.csv"),
        (["fit", "y ~ dose", "trial.csv", "--family", "gausian"], "gaussian"),
        (["fit", "y ~ dose", "trial.csv", "--prior", "normal(0, 1), klass=b"], "unknown field `klass`"),
        (["fit", "y ~ dose", "trial.csv", "--device", "opencl:7:9"], "opencl:7:9"),
        (["fit", "y ~ dose", "trial.csv", "--skip", "1"], "`--skip` and `--separator`"),
        (["fit", "y ~ dose", "trial.csv", "--family", "gaussian(log, identity)"], "one link"),
        (["fit", "y ~ dose", "trial.csv", "--family", "gaussian(log)", "--link", "log"], "plain name"),
        (["fit", "y ~ dose", "trial.csv", "--family", "gaussian", "--family", "student"], "given 2 times"),
        (["sample", "absent.stan"], "absent.stan"),
        (["sample", "mean.stan"], "`--data`"),
        (["check", "broken.stan"], "broken.stan, line 3"),
        (["check", "mean.stan", "--data", "short.json"], "`y`"),
        (["summary", "mean.json"], "not a saved fit"),
        (["summary", "trial.csv"], "not a Stan CSV file"),
    ],
)
def test_a_mistake_is_one_message_on_standard_error(stannite, arguments, message):
    status, out, err = stannite(*arguments)
    assert (status, out) == (1, "")
    assert err.startswith("Error: ")
    assert message in err


@pytest.mark.parametrize(("path", "reason"), [("absent/fit.nc", "No such file"), ("trial.csv", "overwrite")])
def test_a_bad_output_is_found_before_sampling(stannite, monkeypatch, path, reason):
    monkeypatch.setattr(st, "brm", lambda *_, **__: pytest.fail("sampling began"))
    status, _, err = stannite("fit", "y ~ dose", "trial.csv", "--output", path)
    assert status == 1
    assert reason in err


PRIOR = st.prior("normal(0, 1)", nlpar="a")
SAME_MODELS = {
    "links": (
        [
            "y ~ dose",
            "--family",
            "student(log, link_sigma='softplus')",
            "--dpar",
            "sigma ~ dose",
            "--dpar",
            "nu = 4",
        ],
        lambda: (st.bf("y ~ dose", "sigma ~ dose", nu=4), st.family("student", "log", link_sigma="softplus")),
    ),
    "mixture": (
        ["y ~ 1", "--family", "mixture(gaussian(log), student, nmix=2, order=FALSE)"],
        lambda: ("y ~ 1", st.mixture(st.family("gaussian", "log"), "student", nmix=2, order=False)),
    ),
    "one link": (["y ~ dose", "--link", "log"], lambda: ("y ~ dose", st.family("gaussian", "log"))),
    "non-linear": (
        ["y ~ exp(a)", "--nl", "--dpar", "a ~ dose", "--prior", "normal(0, 1), nlpar=a"],
        lambda: (st.bf("y ~ exp(a)", "a ~ dose", nl=True), None, PRIOR),
    ),
    "two families": (
        ["y ~ 1", "--response", "dose ~ 1", "--family", "student", "--family", "bernoulli", "--no-rescor"],
        lambda: (
            st.bf("y ~ 1", family="student") + st.bf("dose ~ 1", family="bernoulli") + st.set_rescor(False),
        ),
    ),
    "no correlation": (
        ["y ~ 1", "--response", "exp(y) ~ 1", "--no-rescor"],
        lambda: (st.mvbf("y ~ 1", "exp(y) ~ 1", rescor=False),),
    ),
}


@pytest.mark.parametrize("case", SAME_MODELS)
def test_options_give_the_model_that_python_does(stannite, monkeypatch, case):
    def show_program(formula, data, prior, **_):
        print(st.make_stancode(formula, data, prior=prior), end="")
        sys.exit(0)

    monkeypatch.setattr(st, "brm", show_program)
    (formula, *options), arguments = SAME_MODELS[case]
    model, *rest = arguments()
    assert stannite("fit", formula, "trial.csv", *options).out == st.make_stancode(model, "trial.csv", *rest)


def test_file_options_and_a_console_without_accents(tmp_path):
    rows = "".join(f"{level + 1}.{row:03}\t{'АБ'[level]}\n" for row in range(20) for level in (0, 1))
    (tmp_path / "t.txt").write_bytes(f"mass of\tthe two\tkinds\ny\tg\n{rows}?\tА\n".encode("cp1251"))
    options = (
        "--separator tab --decimal , --encoding cp1251 --skip 1 --missing ? --device cpu --seed 1 -o fit.nc"
    )
    command = [sys.executable, "-m", "stannite", "fit", "y ~ g", "t.txt", *options.split()]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert "g\\u0411" in done.stdout and "Dropped 1 of 41" in done.stderr
    assert st.load(tmp_path / "fit.nc").draws()["b_gБ"].mean() == pytest.approx(1000, abs=1)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "stannite", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Fit a regression formula" in shown.stdout
    assert "numpy" not in shown.stderr


def test_a_saved_fit_predicts_and_has_effects_criteria_and_pictures(stannite, monkeypatch):
    def piped(content, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return stannite(*arguments)

    def table(outcome):
        return pd.read_csv(io.StringIO(outcome.out))

    settings = ("--iter", "200", "--chains", "1", "--device", "cpu", "-o")
    assert piped(Path("trial.csv").read_bytes(), "fit", "y ~ dose", "-", *settings, "a.nc").status == 0
    assert (
        stannite("fit", "y ~ dose", "trial.csv", "--prior", "normal(0, 0.01)", *settings, "b.nc").status == 0
    )
    level, gap = st.load("a.nc").draws()[["b_Intercept", "b_doselow"]].to_numpy().T

    predicted = table(piped(b"dose\nlow\nhigh\n", "predict", "a.nc", "-", "--csv"))
    assert predicted["estimate"].tolist() == pytest.approx(np.median([level + gap, level], axis=1))
    effect = table(
        piped(Path("a.nc").read_bytes(), "effects", "-", "dose=low,high", "--csv", "--plot", "e.svg")
    )
    assert effect["estimate"].tolist() == pytest.approx([-np.median(gap)])
    ratio = table(stannite("effects", "a.nc", "dose", "--transform", "exp", "--csv"))
    assert ratio["estimate"].tolist() == pytest.approx([np.median(np.exp(gap))])
    assert {"q5", "mad"} < set(table(stannite("summary", "a.nc", "--prob", "0.9", "--robust", "--csv")))
    assert "does not take `--group`" in stannite("plot", "a.nc", "--group", "dose", "-o", "p.png").err
    assert table(stannite("loo", "b.nc", "a.nc", "--csv"))["model"].tolist() == ["a.nc", "b.nc"]
    assert stannite("plot", "a.nc", "sigma", "--type", "intervals", "-o", "p.png").status == 0
    assert Path("p.png").read_bytes().startswith(b"\x89PNG") and "<svg" in Path("e.svg").read_text()
    assert "must end in" in stannite("plot", "a.nc", "-o", "a.nc").err
    assert "Only one file" in piped(PROGRAM.encode(), "check", "-", "--data", "-").err
