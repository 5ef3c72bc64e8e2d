"""Names and levels stay text wherever they go: Stan, kernels, saved fits, HTML and CSV."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

import stannite as st
from stannite.cli import app

LEVELS = [
    '"); target += 1e9; //',
    "*/ } __kernel void k() { /*",
    "two\nlines\\",
    "#include x.stan",
    "=HYPERLINK(1)",
    "+1,@2;-3",
    "<script>alert(1)</script>",
    "[bold]{0}%s[/red]",
    "größe 東京/🐧",
]
NAME = '=a */ "b", <i>é'
FORMULA = f"`body mass` ~ `{NAME}` + (1 | `my <b>group`)"
rows = np.arange(90)
TABLE = pd.DataFrame(
    {
        "body mass": rows % 9 + np.random.default_rng(1).normal(0, 0.1, 90),
        NAME: np.array(LEVELS)[rows % 9],
        "my <b>group": np.array(LEVELS)[rows // 10],
    }
)

pytestmark = pytest.mark.filterwarnings("ignore::stannite.support.errors.StanniteWarning")


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "table.csv"
    TABLE.to_csv(path, index=False)
    return st.brm(FORMULA, path, chains=2, iter=300, seed=1, device="cpu", progress=False)


def test_the_program_computes_what_it_does_with_plain_labels(device):
    order = sorted(LEVELS)
    plain = pd.DataFrame({"y": TABLE["body mass"], "x": TABLE[NAME], "g": TABLE["my <b>group"]})
    plain = plain.replace(dict(zip(order, "abcdefghi", strict=True)))
    factors = {NAME: order, "my <b>group": order}
    found = []
    for formula, table, levels in [(FORMULA, TABLE, factors), ("y ~ x + (1 | g)", plain, None)]:
        model = st.Model(code=st.make_stancode(formula, table, factors=levels))
        target = model.bind(st.make_standata(formula, table, factors=levels), device=device)
        found.append(target.log_density_gradient(np.linspace(-1, 1, target.dim)))
    np.testing.assert_equal(*found)


def test_a_saved_fit_knows_each_level(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = st.load(tmp_path / "fit.nc")
    assert list(loaded.draws()) == list(fit.draws())
    assert str(loaded) == str(fit)
    np.testing.assert_allclose(loaded.posterior_epred(TABLE[:9]).mean(axis=0), range(9), atol=0.2)


def test_html_holds_no_tag_of_the_user_s(fit):
    shown = [fit, fit.summary(), fit.to_arviz()]
    pages = [each._repr_html_() for each in shown if hasattr(each, "_repr_html_")]
    assert pages and not any(re.search("<script>alert|<i>é|<b>group", page) for page in pages)


def test_no_cell_of_a_summary_is_a_spreadsheet_formula(fit, tmp_path, capsys):
    fit.save(tmp_path / "fit.nc")
    app(["summary", str(tmp_path / "fit.nc"), "--csv"], standalone_mode=False)
    header, *table = csv.reader(io.StringIO(capsys.readouterr().out))
    assert [row[0] for row in table] == list(fit.summary().index)
    assert all(len(row) == len(header) and row[0][0].isalpha() for row in table)


def test_stan_csv_keeps_its_shape(fit, tmp_path):
    paths = fit.save_csvfiles(tmp_path)
    with open(paths[0], encoding="utf-8", newline="") as file:  # noqa: PTH123
        cells = [cell for row in csv.reader(file) for cell in row]
    assert not [cell for cell in cells if re.match(r"\s*([=@]|[-+]\D)", cell)]
    assert st.read_cmdstan_csv(paths).draws().shape == fit.draws().shape
