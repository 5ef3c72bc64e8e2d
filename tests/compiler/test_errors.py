"""Bad data and bad programs are errors that name the culprit, and never a crash."""

import numpy as np
import pytest

import stannite as st

GROUPED = """
data { int N; int G; array[N] int g; vector<lower=0>[N] y; }
parameters { vector[G] u; }
model { y ~ normal(u[g], 1); }"""
GOOD = {"N": 3, "G": 2, "g": [1, 2, 1], "y": [0.5, 1, 2]}


def bind(body, data=None, device="cpu", functions=""):
    code = f"functions {{ {functions} }} data {{ int k; }} {body}"
    return st.Model(code=code).bind(data or {"k": 0}, device=device)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "`y`"),
        ({"y": [1, 2]}, "`y` is declared with the size 3, but the data have 2"),
        ({"y": [1, -2, 3]}, r"`y\[2\]` is -2, but must be at least 0"),
        ({"g": [1, 2, 3]}, r"ndex 3 is out of range for `u`.* between 1 and 2 \(with row = 3\)"),
        ({"g": [0, 1, 1]}, "ndex 0 is out of range for `u`"),
        ({"g": [1, -(2**31), 1]}, "ndex -2147483648 is out of range for `u`"),
        ({"G": 0}, "ndex 1 is out of range for `u`"),
        ({"G": -1}, "`u` is declared with the size -1, which is negative"),
        ({"N": 2**31 - 1}, "`g` is declared with the size 2147483647"),
    ],
)
def test_bad_data(device, change, message):
    data = {name: value for name, value in (GOOD | change).items() if value is not None}
    with pytest.raises(st.DataError, match=message):
        st.Model(code=GROUPED).bind(data, device=device)


@pytest.mark.parametrize(
    ("body", "k", "message"),
    [
        ("transformed data { vector[2] v; v[k] = 1; }", 3, "ndex 3 is out of range for `v`"),
        ("transformed data { int m = 1 %/% k; }", 0, "zero"),
        ("transformed data { int m = 1 % k; }", 0, "zero"),
        ('transformed data { if (k) reject("k is ", k, " {}"); }', 4, "is 4 {}"),
        (
            "parameters { vector[3] v; } model { target += sum(v[2:k]); }",
            40,
            "ndex 40 is out of range for `v`",
        ),
        ("parameters { vector[3] v; } model { for (n in 1:k) target += v[n]; }", 40, r"ndex 4 .*with n = 4"),
        ("parameters { real a; } model { target += a * (7 %/% k); }", 0, "zero"),
        ("parameters { real a; } model { vector[k] v; }", -2, "`v` is declared with the size -2"),
        ("parameters { vector[k] v; } model { target += v' * [1, 2]'; }", 3, "3.* 2"),
        (
            "parameters { array[k, k, k] real v; } model { v[9, 9] ~ normal(0, 1); }",
            2**22,
            "`v` .* too large",
        ),
        ("generated quantities { matrix[k, k] v; }", 2**31 - 1, "`v` .* too large"),
        ("transformed data { array[k, k, k, k] int v; }", 2**16, "more memory"),
        ("transformed data { matrix[k, k] v; }", 1_000_000, "more memory"),
    ],
)
def test_faults_that_the_data_decide_are_found_at_bind_time(device, body, k, message):
    with pytest.raises(st.DataError, match=message):
        bind(body, {"k": k}, device)


@pytest.mark.parametrize("k", [2**16, 1000])
def test_a_local_array_too_large_for_memory(device, k):
    body = """parameters { real a; }
    model { array[k, k, k, k] real v; v[1, 1, 1, 1] = a; target += v[a > 0 ? k : 1, 1, 1, 1]; }"""
    with pytest.raises(st.StanniteError, match=r"more memory|`v` needs"):
        bind(body, {"k": k}, device).log_density([-1.0])


def test_index_out_of_range_in_generated_quantities():
    body = "parameters { vector[2] v; } generated quantities { real z = v[k]; }"
    with pytest.raises(st.DataError, match="ndex 3 is out of range for `v`"):
        bind(body, {"k": 3}).constrain([0.0, 1.0])


def test_runaway_recursion(device):
    endless = "real f(real x) { return 1 + f(x); }"
    with pytest.raises(st.StanniteError, match="too deep"):
        bind("parameters { real a; } model { target += f(a); }", None, device, endless).log_density([0.0])


def test_faults_that_the_parameters_decide_reject_the_point(device):
    body = """parameters { vector[3] v; }
    model {
      target += v[v[1] > 1 ? 2000000000 : 2];
      for (n in 1:k) target += v[v[2] * n > 50 ? -1000000 * n : 3];
      target += 6 %/% (v[3] < 1);
      if (v[3] < -1) reject("low");
    }"""
    points = [[0, 0.25, 0.5], [2, 0, 0], [0, 1, 0], [0, 0, 2], [0, 0, -2], [0, 0.25, 0.5]]
    values, gradients = bind(body, {"k": 100}, device).log_density_gradient(points)
    assert values.tolist() == [56.25, *[-np.inf] * 4, 56.25]
    assert gradients[[0, -1]].tolist() == [[0, 1, 100]] * 2


def test_print_writes_once_and_in_order(device, capsys):
    body = """transformed data { print("k = ", k, " {}"); }
    parameters { real a; }
    model { for (n in 1:k) { print(n, ": ", [a, a * n]); target += a * n; } }"""
    value, gradient = bind(body, {"k": 2}, device).log_density_gradient([0.5])
    assert capsys.readouterr().out.replace(", ", ",") == "k = 2 {}\n1: [0.5,0.5]\n2: [0.5,1]\n"
    assert (value, gradient.tolist()) == (1.5, [3])


def test_fatal_error_stops_the_run_unless_the_point_was_rejected_first(device):
    body = """parameters { real a; real s; }
    model {
      for (n in 1:k) target += normal_lpdf(n | a, s + n);
      if (a > 1) fatal_error("a is ", a);
    }"""
    target = bind(body, {"k": 40}, device)
    assert target.log_density([2.0, -5.0]) == -np.inf
    with pytest.raises(st.SamplingError, match=r"a is 2\.5"):
        target.log_density([2.5, 1.0])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y ~ poisson_log(a + offset_)", r"(?s)poisson_log.*row 2.*y ~ poisson_log\(a \+ offset_\)"),
        ('for (n in 1:3) if (a < offset_[n] - 99) reject("row ", n, " is far")', "row 2 is far"),
    ],
)
def test_failed_initialization_names_the_statement_and_the_row(statement, message):
    code = f"data {{ array[3] int y; vector[3] offset_; }} parameters {{ real a; }} model {{ {statement}; }}"
    with pytest.raises(st.SamplingError, match=message):
        st.Model(code=code).sample(
            {"y": [1, 2, 3], "offset_": [1, 5000, 2]}, chains=1, seed=1, progress=False
        )


@pytest.mark.parametrize(
    "index",
    [
        "1 + i * 2147483647 * 2147483647",
        "i + 1073741824 * 1073741824 * 4 + (1073741824 * 1073741824 * 4 - 2)",
    ],
)
def test_an_index_that_overflows_is_still_checked(index):
    code = f"""
    data {{ int N; int at; }} parameters {{ vector[3] x; }}
    model {{ for (i in 0:N) if (i == at) target += x[{index}]; }}"""
    with pytest.raises(st.DataError, match=r"Index -\d+ is out of range for `x`"):
        st.Model(code=code).bind({"N": 20, "at": 3})


def test_sizes_and_slices_that_overflow_do_not_leave_their_arrays():
    code = "data {{ int k; }} parameters {{ vector[3] x; }} model {{ int big = k * 2147483647 * 2147483647; {} }}"
    with pytest.raises(st.DataError, match=r"`segment`: the argument \d+ is beyond"):
        st.Model(code=code.format("target += sum(segment(x, big, big));")).bind({"k": 2})
    backwards = st.Model(code=code.format("target += sum(x[big:-big]);")).bind({"k": 2})
    assert backwards.log_density([1.0, 1.0, 1.0]) == 0
