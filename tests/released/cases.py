"""Writes the fits and checkpoints that every later release must open: `python tests/released/cases.py`.

It replaces the folder of the present format. Run it whenever what is stored changes, until that format is released.
From then on its files never change, and a change needs a new format. The folder `0.1.0` has those of format 1.
"""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stannite as st
from stannite.runs.assembly import how_to_go_on
from stannite.support.codec import FORMAT, RECORDS

HERE = Path(__file__).parent
CODE = """
data { int n; vector[n] y; }
parameters { real mu; simplex[3] shares; }
model { y ~ normal(mu, 1); shares ~ dirichlet([2, 3, 5]'); }
generated quantities {
  matrix[3, 2] grid = shares * [mu, 1];
  tuple(int, complex) pair = (mu > 0.5, to_complex(mu, 2));
}
"""
DATA = {"n": 4, "y": [0.5, -1.0, 2.0, 0.9]}
STAN = {"chains": 2, "seed": 1, "iter_warmup": 150, "device": "cpu", "progress": False}
LINE = {
    "formula": "y ~ x + (1 | farm)",
    "chains": 2,
    "seed": 1,
    "warmup": 150,
    "device": "cpu",
    "progress": False,
}


def table():
    """Whole numbers and fractions, which are the same on any machine."""
    row = np.arange(36)
    x, z, noise = (row * 7 % 36) / 12 - 1.5, (row * 11 % 36) / 36, (row * 13 % 17) / 32 - 0.25
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "y": 1 + 2 * x + noise,
            "count": row * 5 % 7,
            "time": row // 6,
            "soil": np.array(["loam", "clay", "sand"])[row // 2 % 3],
            "farm": np.array(["007", "é", "c,d", "a b", "e", "f"])[row % 6],
            "grade": pd.Categorical.from_codes(row * 3 % 4, ["none", "low", "mid", "high"], ordered=True),
        }
    )


def models():
    """Between them they have each kind of thing that a model learns from its table or keeps of its call."""
    ring = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
    farms = table()["farm"][:6].tolist()
    return {
        "groups": {"formula": "count ~ soil + x + (x | farm)", "family": "poisson"},
        "terms": {
            "formula": st.bf(
                "y ~ s(x, k = 5) + t2(x, z, k = 3) + gp(z, k = 4, c = 1.5) + mo(grade) + poly(time, 2)"
                " + car(W, gr = farm)",
                "sigma ~ scale(z)",
            ),
            "data2": {"W": pd.DataFrame(ring, farms, farms)},
            "prior": st.prior("normal(0, wide)"),
            "stanvars": st.stanvar(2.5, "wide"),
        },
        "responses": {
            "formula": st.mvbf(
                st.bf("grade ~ x + (1 | p | farm)", family=st.family("cumulative", "probit")),
                st.bf("y ~ a + b * x", "a ~ 1 + (1 | p | farm)", "b ~ 1", nl=True),
                st.bf("z ~ gp(x) + ar(time, farm)", family="student"),
                rescor=False,
            )
        },
    }


def answers(fit):
    """What a loaded fit must still say."""
    new = fit.data[:7].assign(x=np.linspace(-1, 1, 7))
    simple = {"resp": ["y"]} if "b_y_a_Intercept" in fit.draws() else {}
    return {"new": fit.posterior_epred(new, **simple), "log_lik": fit.log_lik(), "names": list(fit.draws())}


def stored_names():
    """A line for each schema, without the names of its class and attributes, which are free to change."""
    import stannite.api.formulas  # noqa: F401  (it imports every schema)

    return "".join(sorted(f"{' '.join(names)}\n" for names in RECORDS.values()))


def write(folder):
    from runs.support import run_out_of_time_at

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    model = st.Model(code=CODE)
    model.sample(DATA, iter_sampling=10, thin=5, save_warmup=True, **STAN).save(folder / "stan.nc")
    for name, arguments in models().items():
        fit = st.brm(data=table(), chains=2, warmup=30, iter=34, seed=1, progress=False, **arguments)
        fit.save(folder / f"{name}.nc")
        np.savez_compressed(folder / f"{name}-answers.npz", **answers(fit))
    stopped = {"time_limit": 100, "parallel_chains": 1, "iter_sampling": 150, **STAN}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(st.SamplingError, match="time limit"):
        run_out_of_time_at(patch, 60)
        model.sample(DATA, checkpoint=folder / "stan-in-warmup", **stopped)
    with pytest.MonkeyPatch.context() as patch:
        run_out_of_time_at(patch, 175)
        # The fit's warning names the folder, and a kept file should name no machine's.
        patch.setattr("stannite.runs.assembly.how_to_go_on", lambda path: how_to_go_on(Path(path.name)))
        patch.setattr("stannite.runs.checkpoints.SHORTEST_INTERVAL", 0.001)  # as a long run saves
        model.sample(DATA, checkpoint=folder / "stan-in-sampling", **stopped).save(folder / "partial.nc")
    st.brm(data=table(), iter=170, checkpoint=folder / "formula-finished", **LINE).save(folder / "line.nc")


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    warnings.simplefilter("ignore", st.StanniteWarning)
    write(HERE / f"format-{FORMAT}")
    (HERE / "schemas.txt").write_text(stored_names(), encoding="utf-8")
