"""What the checker writes into the tree: types, promotions and resolved functions."""

import pytest

from stannite.language import load, signatures, tree, types
from stannite.support.errors import Source

DATA = """data {
  int n; real x; complex z; vector[2] v; row_vector[2] r; matrix[2, 2] m; complex_matrix[2, 2] cm;
  array[2] int ns; array[2] real xs; array[2, 2] vector[2] vs; tuple(int, array[2] real) pair;
}"""


def checked(text: str) -> tree.Program:
    return load(Source("model.stan", text))


def expression(text: str, functions: str = "") -> tree.Expr:
    program = checked(f"functions {{ {functions} }} {DATA} generated quantities {{ print({text}); }}")
    return program.generated_quantities[0].items[0]


def statement(text: str, functions: str = "") -> tree.Stmt:
    return checked(f"functions {{ {functions} }} {DATA} model {{ {text} }}").model[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n / 2", "int"),
        ("n ^ 2", "real"),
        ("x + z", "complex"),
        ("r * v", "real"),
        ("v * r", "matrix"),
        ("cm * v", "complex_vector"),
        ("r / m", "row_vector"),
        ("m \\ v", "vector"),
        ("-ns", "array[] int"),
        ("v .^ 2", "vector"),
        ("m[1]", "row_vector"),
        ("m[:, 1]", "vector"),
        ("m[ns, 2:]", "matrix"),
        ("cm[1, ns]", "complex_row_vector"),
        ("vs[1]", "array[] vector"),
        ("vs[ns, 1, 2]", "array[] real"),
        ("pair.2[1]", "real"),
        ("[]", "row_vector"),
        ("[r, [1, 2i]]", "complex_matrix"),
        ("{(1, x), (x, 1)}", "array[] tuple(real, real)"),
        ("n ? ns : xs", "array[] real"),
        ("exp(ns)", "array[] real"),
        ("exp(vs)", "array[,] vector"),
        ("abs(n)", "int"),
        ("abs(cm)", "matrix"),
        ("fmax(n, vs)", "array[,] vector"),
        ("max(n, 2)", "int"),
        ("sum(ns)", "int"),
        ("bessel_first_kind(ns, v)", "vector"),
        ("rep_array(v, 2, 3)", "array[,] vector"),
        ("append_array(ns, xs)", "array[] real"),
        ("svd(cm)", "tuple(complex_matrix, vector, complex_matrix)"),
        ("normal_rng(0, 1)", "real"),
        ("binomial_rng(n, v)", "array[] int"),
        ("multi_normal_rng(vs[1], m)", "array[] vector"),
        ("normal_lpdf(ns | r, 1)", "real"),
        ("std_normal_lpdf(x)", "real"),
        ("cov_matrix_constrain(vs, 2)", "array[,] matrix"),
    ],
)
def test_type_of_expression(text: str, expected: str) -> None:
    assert str(expression(text).type) == expected


def test_every_rule_of_the_library_can_be_read() -> None:
    for name in signatures.names():
        assert all(rule.usage for rule in signatures.rules_of(name))


def test_indexes_are_classified() -> None:
    assert list(map(type, expression("vs[1, ns, :]").indexes)) == [
        tree.SingleIndex,
        tree.MultiIndex,
        tree.RangeIndex,
    ]


def test_a_range_keeps_the_ends_that_are_given() -> None:
    ranges = expression("vs[1:, :2, 1:2]").indexes + expression("vs[:, , 1]").indexes[:2]
    ends = [tuple(end and end.value for end in (index.lower, index.upper)) for index in ranges]
    assert ends == [(1, None), (None, 2), (1, 2), (None, None), (None, None)]


def test_assignment_promotes_the_whole_value() -> None:
    value = statement("complex a; array[2] real b; (a, b) = pair;").value
    assert isinstance(value, tree.Promote)
    assert str(value.type) == "tuple(complex, array[] real)"


def test_operands_of_built_ins_are_not_promoted() -> None:
    assert expression("n + x").left.type is types.INT
    assert expression("fmax(n, x)").arguments[0].type is types.INT
    assert statement("real a; a += n;").value.type is types.INT


def test_the_overload_with_fewest_promotions_wins_and_declarations_are_dropped() -> None:
    functions = "int f(real a); int f(complex a) { return 0; } int f(real a) { return f(1i); }"
    call = expression("f(n)", functions)
    assert (call.function, call.arguments[0].type) == (1, types.REAL)


def test_a_built_in_name_can_be_overloaded_for_other_types() -> None:
    functions = "int size(array[] tuple(int, int) a) { return 2; }"
    assert isinstance(expression("size({(1, 2)})", functions), tree.UserCall)
    assert isinstance(expression("size(ns)", functions), tree.Call)


def test_a_solver_picks_its_overload_and_promotes_what_it_forwards() -> None:
    functions = (
        "vector f(real t, vector y) { return y; } vector f(real t, vector y, real k) { return k * y; }"
    )
    reference, *others = expression("ode_rk45(f, v, 0, ns, n)", functions).arguments
    assert reference.function == 1
    assert [str(other.type) for other in others] == ["vector", "real", "array[] real", "real"]


def test_reduce_sum_takes_an_unnormalized_density() -> None:
    functions = "real part_lpmf(array[] int y, int a, int b, real mu) { return poisson_lupmf(y | mu); }"
    reference = statement("target += reduce_sum(part_lupmf, ns, 1, x);", functions).value.arguments[0]
    assert (reference.name, reference.function) == ("part_lupmf", 0)


def test_laplace_functions_take_their_arguments_in_tuples() -> None:
    functions = "matrix K(real scale) { return [[scale]]; }"
    tilde = statement("ns ~ laplace_marginal_poisson_log(ns, v, 1, K, (n,));", functions)
    assert str(tilde.density.arguments[-1].type) == "tuple(real,)"


def test_tilde_resolves_by_the_variate() -> None:
    functions = "real own_lpdf(real y) { return 0; } real own_lpmf(int y) { return 0; }"
    assert statement("x ~ own();", functions).density.name == "own_lpdf"
    assert statement("n ~ own();", functions).density.name == "own_lpmf"


def test_discrete_truncation_includes_its_lower_bound() -> None:
    truncation = statement("ns ~ poisson(x) T[n, 9];").truncation
    assert truncation.lcdf_at_lower == expression("poisson_lcdf(n - 1 | x)")
    assert truncation.lcdf_at_upper == expression("poisson_lcdf(9 | x)")


def test_truncation_from_below_uses_the_upper_tail() -> None:
    truncation = statement("x ~ normal(0, 1) T[0, ];").truncation
    assert (truncation.lccdf_at_lower, truncation.lcdf_at_lower) == (
        expression("normal_lccdf(0 | 0, 1)"),
        None,
    )


def test_no_initial_value_reads_its_own_variable() -> None:
    declaration, assignment = checked("model { vector[2] a = rep_vector(0, size(a)); }").model
    assert (declaration.initial, assignment.target.name) == (None, "a")


def test_integer_division_warns() -> None:
    (warning,) = checked("model { target += 1 / 2 + 1 %/% 2 + 1.0 / 2; }").warnings
    assert warning.span.text == "1 / 2"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "model { real exp = 1; target += exp(exp); }",
        "model { if (1) real a, b; real a; }",
        "model { real a; } generated quantities { real a; }",
        "functions { int f(int n) { while (1) { if (n) return 1; } } }",
        'functions { int f(int n) { if (n) return g(n); else reject("no"); } int g(int n) { return f(n); } }',
        "parameters { real a; } generated quantities { int n = to_int(a); }",
        "parameters { real a; } transformed parameters { jacobian += lower_bound_jacobian(a, 0); }",
        "model { tuple(int, int) t; (t.1, t.2) = (1, 2); }",
    ],
)
def test_valid_program(text: str) -> None:
    checked(text)
