import re

import pytest
from library.operands import Refusals

from stannite.support.errors import StanniteError

REFUSALS = Refusals(
    {
        "u + w": "`+`: the arguments must have the same size, but have 3 and 5",
        "T * u": "on the left is 2, but must equal the number of rows on the right, which is 3",
        "W * W": "columns on the left is 3, but must equal the number of rows on the right, which is 2",
        "T \\ u": "the divisor must be square, but has 3 rows and 2 columns",
        "7 %/% (n - 3)": "the integer 7 is divided by zero",
        "7 % (n - 3)": "the integer 7 is divided by zero",
        "rep_vector(a, 2 - n)": "`rep_vector`: the size must be at least 0, but is -1",
        "rep_matrix(a, 2, -2)": "`rep_matrix`: the size must be at least 0, but is -2",
        "one_hot_vector(2, n)": "the position must be between 1 and 2, but is 3",
        "to_matrix(w, 2, n)": "the number of elements is 5, but must equal the rows times the columns",
        "segment(w, 4, n)": "3 elements from position 4 on are asked for, but there are 5 in all",
        "tail(u, 4)": "`tail`: 4 elements",
        "col(T, n)": "`col`: the column must be between 1 and 2, but is 3",
        "block(B, 0, 1, 2, 2)": "2 rows from position 0",
        "append_row(T, W)": "columns of the first argument is 2, but must equal that of the second",
        "append_array(us, {w})": "the elements of the arrays must have the same size",
        "max(zeros_int_array(n - 3))": "must not be empty",
        "mean(zeros_vector(n - 3))": "must not be empty",
        "sort_asc([1, not_a_number()])": "must be free of NaN, but its element 2 is",
        "rank(u, n + 1)": "the position must be between 1 and 3, but is 4",
        "log_mix(1.5, a, b)": "each weight must be between 0 and 1, but is 1.5",
        "dot_product(v, w)": "the vectors must have the same size, but have 3 and 5",
        "diag_pre_multiply(w, B)": "the size of the vector is 5, but must equal the number of rows",
        "cholesky_decompose(B)": "the matrix must be symmetric",
        "cholesky_decompose([[1, n], [n, 1]])": "positive definite, but its first 2 rows and columns are not",
        "matrix_power(B, -n)": "the exponent must be at least 0",
        "eigenvalues_sym(T)": "must be square",
        "csr_matrix_times_vector(1, 3, u, {1, 2, n + 1}, {1, 4}, v)": "column index must be between",
        "csr_to_dense_matrix(1, 3, u, {1, 2, 3}, {1, n + 2})": "each row start must be between 1 and 4",
        "gp_exp_quad_cov(us, 1, {s, s})": "the number of length scales is 2",
        "multi_normal_lpdf(w | w, Q)": "the size of the variate is 5, but must equal that of the matrix",
        "multi_normal_lpdf(us | {u, v, v}, Q)": "the lists of observations must have the same size",
        "multi_normal_cholesky_lpdf(u | v, -L)": "must have a positive diagonal",
        "multi_student_t_cholesky_lpdf(u | 3, v, Q)": "must be lower triangular",
        "wishart_lpdf(Q | 2, Q)": "the degrees of freedom must be finite and above 2",
        "lkj_corr_lpdf(Q | 1)": "must have ones on its diagonal",
        "dirichlet_lpdf(2 * p | p)": "the variate must sum to 1",
        "categorical_logit_lpmf(n + 3 | w)": "the outcome must be between 1 and 5, but is 6",
        "ordered_logistic_lpmf(n - 3 | a, c)": "the outcome must be between 1 and 4, but is 0",
        "ordered_probit_lpmf(1 | a, -c)": "the cutpoints must be strictly increasing",
        "multinomial_lpmf({1, -n, 0} | p)": "the counts must be non-negative, but its element 2 is -3",
        "hmm_marginal(T, exp(B), p)": "the transition matrix, in row 1, must sum to 1",
        "corr_matrix_constrain(w, n)": "must have the same size, but have 5 and 3",
        "cholesky_factor_cov_constrain(u, 2, n)": "at least as many rows as columns",
        "unit_vector_constrain(0 * v)": "a unit vector has no direction",
        "simplex_unconstrain([1.5, -0.5]')": "must be non-negative, but its element 2 is -0.5",
        "sum_to_zero_unconstrain([[1, -1], [1, -1]])": "in column 1, must sum to 0",
        "positive_ordered_unconstrain([-1, 1]')": "must be positive",
        "cholesky_factor_corr_unconstrain(L)": "squared along row 1, must sum to 1",
        "lower_bound_unconstrain(1, n)": "the value must be at least 3",
    }
)


@pytest.mark.parametrize("expression", REFUSALS.expressions)
def test_bad_arguments_are_rejected_with_their_values(expression: str) -> None:
    with pytest.raises(StanniteError, match=re.escape(REFUSALS.messages[expression])):
        REFUSALS.run(expression)
