"""Reads an expression as a linear form in some variables, over the reals or over their logs."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Final, NamedTuple, TypeAlias

from stannite.compiler.passes.sums import summands, total
from stannite.ir.elementary import INFINITY, exp, log
from stannite.ir.expr import (
    ADD,
    DIV,
    EQ,
    MUL,
    NEG,
    REAL,
    SELECT,
    SUB,
    Apply,
    Expr,
    Var,
    is_op,
    known,
    real,
    select,
)
from stannite.library.special.logistic import log_sum_exp

CONSTANT: Final = -1
Form: TypeAlias = dict[int, Expr]  # coefficients, by the number of the variable or `CONSTANT`
Ratio: TypeAlias = tuple[Form, Form | None]


class NotLinearError(Exception):
    pass


class Semiring(NamedTuple):
    zero: Expr
    one: Expr
    add: Callable[[Expr, Expr], Expr]
    multiply: Callable[[Expr, Expr], Expr]

    def plus(self, first: Expr, second: Expr) -> Expr:
        return first if second is self.zero else second if first is self.zero else self.add(first, second)

    def times(self, first: Expr, second: Expr) -> Expr:
        return self.zero if first is self.zero or second is self.zero else self.multiply(first, second)

    def sum(self, first: Form, second: Form) -> Form:
        return {at: self.plus(first.get(at, self.zero), second.get(at, self.zero)) for at in first | second}

    def scaled(self, form: Form, factor: Expr) -> Form:
        return {at: self.times(each, factor) for at, each in form.items()}

    def chosen(self, condition: Expr, first: Form, second: Form) -> Form:
        return {
            at: select(condition, first.get(at, self.zero), second.get(at, self.zero))
            for at in first | second
        }


REALS: Final = Semiring(real(0), real(1), ADD, MUL)
LOGS: Final = Semiring(real(-INFINITY), real(0), log_sum_exp, ADD)
_UNIT: Final = {CONSTANT: REALS.one}


def ratio_of_linear(variables: Sequence[Var]) -> Callable[[Expr], Ratio]:
    """The function gives a numerator, and a denominator if there is one."""

    @cache
    def ratio(expr: Expr) -> Ratio:
        if expr.free.isdisjoint(variables):
            return ({} if known(expr) == 0 else {CONSTANT: expr}), None
        match expr:
            case Var():
                return {variables.index(expr): REALS.one}, None
            case Apply(op, (operand,)) if op is NEG:
                return _product(ratio(operand), ratio(real(-1)))
            case Apply(op, (first, second)) if op in (ADD, SUB):
                return _sum(ratio(first), ratio(second if op is ADD else -second))
            case Apply(op, (first, second)) if op is MUL:
                return _product(ratio(first), ratio(second))
            case Apply(op, (first, second)) if op is DIV and second.free.isdisjoint(variables):
                return _product(ratio(first), ratio(1 / second))
            case Apply(op, (first, second)) if op is DIV:
                numerator, denominator = ratio(second)
                return _product(ratio(first), (denominator or _UNIT, numerator))
            case Apply(op, (condition, first, second)) if op is SELECT[REAL]:
                if condition.free.isdisjoint(variables):
                    (a, b), (c, d) = ratio(first), ratio(second)
                    return REALS.chosen(condition, a, c), (b or d) and REALS.chosen(
                        condition, b or _UNIT, d or _UNIT
                    )
                if is_op(second, DIV) and condition is EQ(second.args[1], 0.0) and known(first) == 0:
                    return ratio(second)
        raise NotLinearError

    return ratio


def _linear_product(first: Form | None, second: Form | None) -> Form | None:
    if first is None or second is None:
        return second if first is None else first
    for factor, other in ((first, second), (second, first)):
        if factor.keys() <= {CONSTANT}:
            return REALS.scaled(other, factor.get(CONSTANT, REALS.zero))
    raise NotLinearError


def _product(first: Ratio, second: Ratio) -> Ratio:
    (a, b), (c, d) = first, second
    if b == c:
        return a, d
    return _linear_product(a, c) or {}, _linear_product(b, d)


def _sum(first: Ratio, second: Ratio) -> Ratio:
    (a, b), (c, d) = first, second
    if b == d:
        return REALS.sum(a, c), b
    return REALS.sum(_linear_product(a, d) or {}, _linear_product(c, b) or {}), _linear_product(b, d)


def linear_in_logs(variables: Sequence[Var]) -> Callable[[Expr], Form]:
    """The function gives the form `f` for which an expression is `log_sum_exp(f[k] + variables[k], ...)`."""

    @cache
    def form(expr: Expr) -> Form:
        if expr.free.isdisjoint(variables):
            return {CONSTANT: expr}
        match expr:
            case Var():
                return {variables.index(expr): LOGS.one}
            case Apply(op, operands) if op is log_sum_exp:
                return LOGS.sum(*map(form, operands))
            case Apply(op, (condition, first, second)) if op is SELECT[REAL] and condition.free.isdisjoint(
                variables
            ):
                return LOGS.chosen(condition, form(first), form(second))
        terms = list(summands(expr))
        offset = total([term for term in terms if term[0].free.isdisjoint(variables)])
        match [term for term in terms if not term[0].free.isdisjoint(variables)]:
            case [(single, False)] if single is not expr:
                return LOGS.scaled(form(single), offset)
            case [(shift, False), (Apply(op, (powers,)), False)] if op is log:
                return LOGS.scaled(
                    reduce(LOGS.sum, [shifted(*each, shift) for each in summands(powers)]), offset
                )
        raise NotLinearError

    def shifted(power: Expr, negated: bool, shift: Expr) -> Form:
        """Of a term of `log_sum_exp` for a vector, which is lowered to `shift + log(exp(x - shift) + ...)`."""
        if negated or not (
            is_op(power, exp) and is_op(power.args[0], SUB) and power.args[0].args[1] is shift
        ):
            raise NotLinearError
        return form(power.args[0].args[0])

    return form
