"""A device gets a loop only if its text shows that it ends."""

import pytest

import stannite as st
from stannite.compiler.lower.syntax import surely_ends
from stannite.language import tree
from stannite.language.walk import descendants


@pytest.mark.parametrize(
    ("loop", "ends"),
    [
        ("while (k < n) k += 1;", True),
        ("while (x > 1e-8 && 2 * n >= k) { x /= 2; k = k + 2; }", True),
        ("while (k > 0) { if (x > 1) break; k -= 1; }", True),
        ("while (1) { x /= 2; k += 1; if (x < 1e-8 || k >= n) break; }", True),
        ('while (x > 1e-8) { if (k > n) reject("no root"); x /= 2; k += 1; }', True),
        ("while (1) { k += 1; if (x < 1e-8 && k >= n) break; }", False),
        ("while (1) { k += 1; if (k < n) break; }", False),
        ("while (1) { k += 1; if (k > n) x = 0; }", False),
        ("while (x > 1e-8) x /= 2;", False),
        ("while (k < n || x > 0) k += 1;", False),
        ("while (k < n) k -= 1;", False),
        ("while (k < n) k += 0;", False),
        ("while (k < x) k += 1;", False),
        ("while (k < n) { k += 1; n += 1; }", False),
        ("while (k < n) { if (x > 0) k += 1; }", False),
        ("while (k < n) { if (x > 0) continue; k += 1; }", False),
        ("while (k < n) { k += 1; k = k % 3; }", False),
    ],
)
def test_which_loops_surely_end(loop, ends):
    program = st.Model(code=f"model {{ int k = 0; int n = 5; real x = 1; {loop} }}")._program
    (found,) = (each for each in descendants(program.model) if isinstance(each, tree.While))
    assert surely_ends(found) == ends


@pytest.mark.parametrize(("limit", "on_host"), [("", True), ("&& k < 100", False)])
def test_other_loops_stay_on_the_host(limit, on_host, opencl_device):
    code = f"""data {{ int N; vector[N] x; }} parameters {{ real s; }}
    model {{ for (n in 1:N) {{ int k = 1; while (k < x[n] * s {limit}) k += 1; target += k; }} }}"""
    target = st.Model(code=code).bind({"N": 3, "x": [1.5, 2.5, 3.5]}, device=opencl_device)
    assert bool(target.host_statements) == on_host
    assert target.log_density([1.0]) == 2 + 3 + 4
