"""Faulty programs: each error points at the culprit and says what to try."""

import re

import pytest

from stannite.language import load
from stannite.support.errors import CompileError, Source

RHS = "functions { vector f(real t, vector y) { return y; } }"

# The culprit stands between « and ». The second entry is part of the message or of the hint.
FAULTS = [
    # Removed syntax
    ("data { int<lower=0> y«[N, 2]»; }", "`array[N, 2] int<lower=0> y`"),
    ("functions { void f(real«[,]» x) {} }", "`array[,] real`"),
    ("model { real x; x «<-» 1; }", "Write `=`"),
    ("model { real x «<-» 1; }", "Write `=`"),
    ("«#» a comment", "Comments start with `//`"),
    ("model { «increment_log_prob»(1); }", "target +="),
    ("model { target += «normal_log»(1, 0, 1); }", "`normal_lpdf(y | ...)`"),
    ("model { target += «normal_ccdf_log»(1, 0, 1); }", "`normal_lccdf(y | ...)`"),
    ("model { target += «fabs»(1); }", "`abs`"),
    ("functions { real f_log(real y) { return y; } } model { «1 ~ f();» }", "Rename `f_log`"),
    # Syntax
    ("data { real «x»\n real y; }", "Expected `;`"),
    ("data «{» real x; model { }", "never closed"),
    ("model { } «data» { }", "out of order"),
    ("«paramters» { }", "Did you mean `parameters`?"),
    ("model { «double» x; }", "Write `real`"),
    ("data { real «lower»; }", "reserved word"),
    ("data { real x = «1»; }", "`transformed data`"),
    ("data { matrix«[2]» m; }", "takes 2 sizes"),
    ("data { vector[2]«<»lower=0> v; }", "before the sizes"),
    ("model { «/*» open", "never closed"),
    ("model { int n = «2147483648»; }", "at most"),
    ('functions { real f() «reject»("no"); }', "`{`"),
    # Names
    ("data { real sigma; } model { target += «sigam»; }", "Did you mean `sigma`?"),
    ("model { «1 ~ nromal(0, 1);» }", "Did you mean `normal`?"),
    ("model { «1 ~ normal_lpdf(0, 1);» }", "write `normal`"),
    ("model { target += «poisson_lpdf»(1 | 1); }", "`poisson_lpmf`"),
    ("model { target += «normal_lpdf(1, 0, 1)»; }", "`normal_lpdf(1 | ...)`"),
    ("data { real x; } model { real «x»; }", "already declared"),
    ("functions { void f() {} } model { real f; «f()»; }", "Rename the variable"),
    # Types
    ("model { vector[2] v; v = «v * v»; }", "`.*`"),
    ("model { vector[2] v = «[1, 2]»; }", "Transpose"),
    ("model { int n = «1.5»; }", "must be `int`"),
    ("model { if («1.5») {} }", "x != 0"),
    ("model { vector[2] v; target += «v[1, 2]»; }", "at most 1 index"),
    ("model { vector[2] v; target += v[«1.0»]; }", "An index must be"),
    ("model { «1.5 ~ poisson(1);» }", "(ints, reals) => real"),
    ("model { 1 ~ poisson(1) T[«0.5», ]; }", "must be `int`"),
    ("model { 1 ~ poisson_log(1) «T[0, ]»; }", "cannot be truncated"),
    ("model { print(«(1, 2).3»); }", "no slot 3"),
    ("model { int n; «n += 0.5;» }", "gives `real`"),
    ("model { real x; «x» .*= 2; }", "Write `*=`"),
    ("data { int<lower=«0.5»> n; }", "must be `int`"),
    # What may happen where
    ("data { real x; } model { «x» = 1; }", "belongs to the `data` block"),
    ("model { for (n in 1:2) «n» = 1; }", "loop variable"),
    ("model { vector[2] v; «v[1:2]»[1] = 1; }", "last brackets"),
    ("model { array[2] int a; a[«a»[1]] = 1; }", "read by an index"),
    ("model { array[2] int a; (a[1], «a[2]») = (1, 2); }", "assign twice"),
    ("parameters { int «n»; }", "cannot hold ints"),
    ("model { real<lower=0> «x»; }", "local variable"),
    ("generated quantities { int n = 1; vector[«n»] v; }", "`transformed data`"),
    ("model { real x = «normal_rng(0, 1)»; }", "`generated quantities`"),
    ("generated quantities { «target += 1;» }", "`model`"),
    ("model { «jacobian += 1;» }", "`transformed parameters`"),
    ("functions { real f_lp() { return «normal_lupdf(1 | 0, 1)»; } }", "`_lpdf`"),
    ("model { «break;» }", "inside a loop"),
    ("model { «exp(1);» }", "is not used"),
    # Functions
    ("functions { real «f»(int n) { if (n) return 1; } }", "without returning"),
    ("functions { real «f»(int n) { while (1) { if (n) break; return 1; } } }", "without returning"),
    ("functions { real «f»(); }", "never defined"),
    ("functions { real «exp»(real x) { return x; } }", "already built in"),
    ("functions { real f_lpdf(int «y») { return 0; } }", "`f_lpmf`"),
    ("functions { void f(int a, real b) {} void f(real a, int b) {} } model { «f(1, 1)»; }", "equally well"),
    ("functions { void f(data real x) {} } parameters { real p; } model { f(2 * «p»); }", "must be data"),
    ("parameters { real p; } model { int n = to_int(«p» > 0); }", "must be data"),
    (RHS + "model { print(ode_bdf(«f», [1]', 0, {1}, 2)); }", "take (real, vector, int)"),
    (RHS + "model { real t; print(ode_bdf_tol(f, [1]', 0, {1}, «t», 1, 1)); }", "must be data"),
    (RHS + "model { print(«ode_bdf(f)»); }", "(function, vector, real, array[] real, ...)"),
]


@pytest.mark.parametrize(("marked", "advice"), FAULTS)
def test_error_points_at_the_culprit(marked: str, advice: str) -> None:
    with pytest.raises(CompileError) as caught:
        load(Source("model.stan", re.sub("[«»]", "", marked)))
    error = caught.value
    assert (error.span.start, error.span.end) == (marked.index("«"), marked.index("»") - 1)
    assert advice in f"{error.message} {error.hint}"


def test_an_error_as_the_user_sees_it() -> None:
    with pytest.raises(CompileError) as caught:
        load(Source("model.stan", "data {\n  real y;\n}\nmodel {\n  y = 2;\n}\n"))
    assert str(caught.value).splitlines() == [
        "`y` belongs to the `data` block, so its value cannot change here.",
        " --> model.stan, line 5, column 3",
        "5 |   y = 2;",
        "  |   ^",
        " --> model.stan, line 2, column 8",
        "2 |   real y;",
        "  |        ^ declared here",
        "Hint: Copy it to a new variable in `model` and change the copy.",
    ]
