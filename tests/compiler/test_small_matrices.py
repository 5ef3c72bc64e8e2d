"""Thin products and mid-sized matrices are differentiated as whole operations, which a device runs as loops."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_same

import stannite as st
from stannite.ir.stmt import Dense, walk

CODE = """
data { int J; matrix[J, 6] W; } parameters { matrix[6, 6] L; matrix[6, J] z; }
model { target += sum(W .* (%s)) - 0.5 * dot_self(to_vector(z')); }"""


@pytest.mark.parametrize("product", ["(L * z)'", "z' * L'"])
def test_the_gradient_is_that_of_the_product(product):
    rng = np.random.default_rng(0)
    weights, factor, effects = rng.normal(size=(35, 6)), rng.normal(size=(6, 6)), rng.normal(size=(6, 35))
    case = Case(CODE % product, {"J": 35, "W": weights})
    theta = np.concatenate([factor.ravel("F"), effects.ravel("F")])
    slopes = (effects @ weights).T, factor.T @ weights.T - effects
    value = np.trace(weights @ factor @ effects) - 0.5 * np.sum(effects**2)
    expected = value, np.concatenate([each.ravel("F") for each in slopes])
    assert sum(isinstance(stmt, Dense) for stmt in walk(case.plan().program.body)) == 3
    assert not any(stage.dense or stage.on_host for stage in case.plan(for_device=True).stages)
    assert_same(case.compiled(theta), expected, 1e-12)
    assert_same(case.interpreted(theta, for_device=True), expected, 1e-12)


def test_a_table_of_the_data_stays_in_the_loop_over_its_rows():
    case = Case(CODE % "W * L", {"J": 35, "W": np.ones((35, 6))})
    assert not any(isinstance(stmt, Dense) for stmt in walk(case.plan().program.body))


FACTORED = """
data { matrix[18, 17] W; } parameters { matrix[18, 18] root; matrix[18, 17] B; real ridge; }
model {
  matrix[18, 18] L = cholesky_decompose(add_diag(tcrossprod(root), ridge));
  matrix[18, 17] whitened = mdivide_left_tri_low(L, B);
  target += sum(W .* mdivide_right_tri_low(whitened', L)') + 2 * sum(log(diagonal(L)));
}"""


@pytest.mark.parametrize("device", ["cpu", "opencl"], indirect=True)
def test_a_mid_sized_factor_and_its_solves_have_the_gradient_of_the_inverse(device):
    rng = np.random.default_rng(1)
    weights, root, right = rng.normal(size=(18, 17)), rng.normal(size=(18, 18)), rng.normal(size=(18, 17))
    inverse = np.linalg.inv(root @ root.T + 2 * np.eye(18))
    value = np.sum(weights * (inverse @ right)) - np.linalg.slogdet(inverse)[1]
    of_whole = inverse - inverse @ weights @ right.T @ inverse
    slopes = (of_whole + of_whole.T) @ root, inverse @ weights, np.array(np.trace(of_whole))
    target = st.Model(code=FACTORED).bind({"W": weights}, device=device)
    theta = np.concatenate([root.ravel("F"), right.ravel("F"), [2]])
    expected = value, np.concatenate([each.ravel("F") for each in slopes])
    assert_same(target.log_density_gradient(theta), expected, 1e-11)
    assert target.log_density(np.append(theta[:-1], -3)) == -np.inf


def test_one_work_group_factors_a_mid_sized_matrix():
    stages = Case(FACTORED, {"W": np.ones((18, 17))}).plan(for_device=True).stages
    assert any(stage.cooperative for stage in stages)
    assert not any(stage.dense or stage.on_host for stage in stages)
