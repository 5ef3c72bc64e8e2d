"""No text, however large, deep or garbled, gives anything but a program or a `CompileError`."""

import random
import re
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from stannite.language import deep_recursion, limits, load, tree
from stannite.support.errors import CompileError, Source

TOUR = """
functions {
  real part_lpmf(array[] int y, int from, int to, vector eta) { return poisson_log_lupmf(y | eta[from:to]); }
  vector decay(real t, vector y, data real rate) { return -rate * y; }
  matrix kernel(real scale) { return [[scale]]; }
  tuple(real, int) first(array[] tuple(real, int) pairs) {
    for (pair in pairs) if (pair.2 > 0) return pair; else continue;
    reject("none of ", pairs);
  }
  void shrink_lp(real x) { x ~ normal(0, 1) T[0, ]; }
}
data { int<lower=1> N; array[N] int<lower=0> y; matrix[N, 2] X; tuple(real, simplex[2]) t; }
transformed data { complex z = 1 + 2i; real a, b = 1e-3; (a, b) = (t.1, 2); while (a < 1) a += .5; }
parameters { vector<offset=a, multiplier=2>[2] beta; cholesky_factor_corr[2] L; }
transformed parameters { vector[N] eta = X * (L \\ beta) .* X[:, 1]; jacobian += beta'; }
model {
  profile("rows") { target += reduce_sum(part_lupmf, y, 1, eta); }
  y ~ poisson(exp(eta)) T[1, 9];
  y ~ laplace_marginal_poisson_log(y, eta, 1, kernel, (a,));
  for (n in 1:N %/% 2) shrink_lp(!n ? eta[n] ^ 2 : target());
}
generated quantities {
  array[2] vector[2] path = ode_rk45_tol(decay, beta, 0, {1, 2}, b, b, 100, a);
  print(first({(1.0, poisson_rng(3))}).1, path[1, 2:]);
}
"""
ODD_PIECES = ["\0", "é", "\ud800", '"', "/*", "#include", "9" * 5000, "x__", ".0", "1_", "<-", "\r", "void"]


@pytest.mark.parametrize("seed", range(3))
def test_mutated_source_gives_only_compile_errors(seed: int) -> None:
    load(Source("tour.stan", TOUR))
    rng = random.Random(seed)
    pieces = re.findall(r"\w+|\S", TOUR)
    places = [found.span() for found in re.finditer(r"\w+|\S", TOUR)]
    words = [piece for piece in pieces if piece.isidentifier()]
    for _ in range(200):
        start, end = rng.choice(places)
        # Swapping a word for a word often still parses, and so reaches the checker.
        alike = words if TOUR[start:end].isidentifier() else pieces
        replacement = rng.choice(rng.choice([alike, alike, alike, ODD_PIECES, [""]]))
        rest = TOUR[end:] if rng.random() < 0.95 else ""
        try:
            load(Source("mutant.stan", TOUR[:start] + replacement + rest))
        except CompileError as error:
            assert "mutant.stan, line" in str(error)


CHAINS: dict[str, Callable[[int], str]] = {
    "sum": lambda n: f"target += {' + '.join(['1'] * n)};",
    "else if": lambda n: " else ".join(["if (1) target += 1;"] * n),
    "conditional": lambda n: f"target += {'1 ? 2 : ' * n} 3.0;",
    "transpose": lambda n: "target += [1]" + "'" * n + ";",
    "index": lambda n: "target += [1]" + "[:]" * n + ";",
}
NESTS: dict[str, Callable[[int], str]] = {
    "parentheses": lambda n: f"target += {'(' * n}1{')' * n};",
    "calls": lambda n: f"target += {'exp(' * n}1{')' * n};",
    "arrays": lambda n: f"target += {'{' * n}1{'}' * n};",
    "signs": lambda n: f"target += {'-' * n}1;",
    "powers": lambda n: f"target += {'2 ^ ' * n}1;",
    "blocks": lambda n: "{" * n + "}" * n,
    "loops": lambda n: "while (0) " * n + ";",
    "tuples": lambda n: f"{'tuple(' * n}real{', int)' * n} t;",
}


def model(body: str) -> tree.Program:
    return load(Source("model.stan", f"model {{ {body} }}"))


@pytest.mark.parametrize("shape", CHAINS)
def test_long_chains_work_up_to_the_limit(shape: str) -> None:
    outer_limit = sys.getrecursionlimit()
    model(CHAINS[shape](limits.MAX_TREE_DEPTH - 5))
    with pytest.raises(CompileError, match="chain"):
        model(CHAINS[shape](limits.MAX_TREE_DEPTH + 1))
    assert sys.getrecursionlimit() == outer_limit


@pytest.mark.parametrize("shape", NESTS)
def test_nesting_works_up_to_the_limit(shape: str) -> None:
    model(NESTS[shape](limits.MAX_NESTING - 5))
    with pytest.raises(CompileError, match="nested"):
        model(NESTS[shape](5000))


def test_the_recursion_limit_leaves_ten_frames_for_each_level() -> None:
    def descend(frames: int) -> int:
        return frames and descend(frames - 1)

    with deep_recursion():
        assert descend(10 * limits.MAX_TREE_DEPTH) == 0


def test_an_oversized_source_is_refused() -> None:
    with pytest.raises(CompileError, match="characters"):
        model(" " * limits.MAX_SOURCE_CHARACTERS)


@pytest.mark.parametrize(
    ("files", "copies", "message"), [(40, 1, "nested"), (20, 2, "more than 1,000 files")]
)
def test_runaway_includes_are_refused(tmp_path: Path, files: int, copies: int, message: str) -> None:
    for number in range(files):
        (tmp_path / f"{number}.stan").write_text(f"#include {number + 1}.stan\n" * copies)
    (tmp_path / f"{files}.stan").touch()
    with pytest.raises(CompileError, match=message):
        load(Source("model.stan", "#include 0.stan"), [tmp_path])
