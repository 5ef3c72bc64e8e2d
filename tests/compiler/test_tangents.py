"""Algorithms with a custom derivative cost the reverse sweep no tape."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_gradient_is_right

from stannite.ir.stmt import Push, walk

PROGRAM = """
data { int N; }
parameters { matrix[N, N] B; vector[N] y; }
model { matrix[N, N] S = add_diag(tcrossprod(B), 1); %s }
"""


@pytest.mark.parametrize(
    "statement",
    [
        "y ~ multi_normal(ones_vector(N), S);",
        "target += sum(mdivide_left_spd(S, B) * y);",
        "target += dot_product(eigenvalues_sym(S), square(eigenvectors_sym(S)) * y);",
        "for (n in 1:N) target += log_sum_exp(to_vector(S[1:n, 1:n] * B[1:n, ]));",
    ],
)
def test_gradient_needs_no_tape(statement):
    case = Case(PROGRAM % statement, {"N": 4})
    assert not any(isinstance(stmt, Push) for stmt in walk(case.plan().program.body))
    assert_gradient_is_right(case, np.random.default_rng(1).normal(size=20))
