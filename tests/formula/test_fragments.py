import pytest

from stannite.formula.stan.fragments import CircularError, Fragment, called_functions, required


def resolved(uses, **texts):
    offered = {name: Fragment.of(name, [text]) for name, text in texts.items()}
    return list(required(uses, offered, lambda fragment: fragment))


def test_a_fragment_follows_those_that_it_uses_and_unused_ones_are_left_out():
    texts = {"X": "matrix[N, K] X;  // not Z", "Z": "vector[N] Z;", "K": "int K;", "N": "int N;"}
    assert resolved(["X", "sqrt"], **texts) == ["K", "N", "X"]


def test_a_circle_of_fragments_is_refused():
    with pytest.raises(CircularError, match="a"):
        resolved(["a"], a="real a = b;", b="real b = a;")


def test_a_function_brings_its_comment_and_the_functions_that_it_calls():
    outer = "// twice the inner\nreal outer(real x) {\n  return 2 * inner(x);\n}"
    inner, idle = (f"real {name}(real x) {{\n  return x;\n}}" for name in ("inner", "idle"))
    assert called_functions(["target += outer(y);"], "\n".join([outer, idle, inner])) == [inner, outer]
