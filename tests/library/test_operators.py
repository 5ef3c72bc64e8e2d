import numpy as np
import pytest
from library.operands import Table

OPERATORS = Table(
    {
        "u + v - a": lambda u, v, a: u + v - a,
        "-A + (+B)": lambda A, B: B - A,
        "2 - r": lambda r: 2 - r,
        "u .* v ./ p": lambda u, v, p: u * v / p,
        "a / p + u / 3": lambda a, p, u: a / p + u / 3,
        "r * v": lambda r, v: r @ v,
        "w * r": lambda w, r: np.outer(w, r),
        "W * (u + v)": lambda W, u, v: W @ (u + v),
        "r * T": lambda r, T: r @ T,
        "(T * W) * (a * B)'": lambda T, W, a, B: T @ W @ (a * B).T,
        "A \\ u": lambda A, u: np.linalg.solve(A, u),
        "B \\ T": lambda B, T: np.linalg.solve(B, T),
        "r / B": lambda r, B: r @ np.linalg.inv(B),
        "W / A": lambda W, A: W @ np.linalg.inv(A),
        "[[0, s], [s, b]] \\ [1, 2]'": lambda s, b: np.linalg.solve([[0, s], [s, b]], [1, 2]),
        "s ^ b + n ^ -1": lambda s, b: s**b + 1 / 3,
        "p .^ u": lambda p, u: p**u,
        "{-7 %/% n, -7 % n, 7 % -n, divide(7, n), n .* 2}": lambda: [-2, -1, 1, 2, 6],
        "{n < 3, n <= 3, s > 0, 2.5 >= n, n == 3.0, a != a, !n, !(n - 3)}": lambda: [0, 1, 1, 0, 1, 0, 0, 1],
        "{logical_and(n, 0), logical_or(0, n), not_a_number() != not_a_number()}": lambda: [0, 1, 1],
        "add(multiply(transpose(T), u), minus(W[:, 1]))": lambda T, u, W: T.T @ u - W[:, 0],
    }
)


@pytest.mark.parametrize("expression", OPERATORS.expressions)
def test_value_and_gradient(expression: str) -> None:
    OPERATORS.check(expression)
