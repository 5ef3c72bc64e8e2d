"""One choice among unordered categories."""

from stannite.ir.builder import Builder
from stannite.ir.elementary import INFINITY, exp, log
from stannite.ir.expr import Expr, Index, known, select
from stannite.library.algebra.views import vector
from stannite.library.folds import exponent_shift, log_total_exp
from stannite.library.multivariate.arguments import (
    checked_simplex,
    finite_logits,
    mass,
    observation_shape,
    predictor_rows,
    sum_observations,
)
from stannite.library.registry import Invocation, function
from stannite.library.structure import (
    require_between,
    require_each,
    require_match,
)
from stannite.library.values import Tensor, broadcast, reusable, shape_of


def checked_category(call: Invocation, outcomes: Expr | Tensor, index: Index, count: Expr) -> Expr:
    """An observation's category, counted from 0."""
    outcome = broadcast(outcomes, index)
    require_between(call.builder, f"`{call.name}`: the outcome", outcome, 1, count)
    return outcome - 1


def pick(builder: Builder, options: Tensor, position: Expr) -> Expr:
    """`options[position]`. A few options are all read, so that they and their adjoints stay in registers."""
    if known(options.size) is None:
        return options[position]
    return builder.total(options.size, lambda k: select(k.eq(position), options[k], 0.0))


@mass("categorical")
def categorical(call: Invocation, outcomes: Expr | Tensor, chances: Tensor) -> Expr:
    chances = checked_simplex(call, "probabilities", chances)

    def term(index: Index) -> Expr:
        return log(pick(call.builder, chances, checked_category(call, outcomes, index, chances.size)))

    return sum_observations(call, shape_of(outcomes), term)


@mass("categorical_logit")
def categorical_logit(call: Invocation, outcomes: Expr | Tensor, logits: Tensor) -> Expr:
    logits = finite_logits(call, logits)
    log_total = log_total_exp(call.builder, logits.size, lambda k: logits[k])

    def term(index: Index) -> Expr:
        return pick(call.builder, logits, checked_category(call, outcomes, index, logits.size)) - log_total

    return sum_observations(call, shape_of(outcomes), term)


@mass("categorical_logit_glm")
def categorical_logit_glm(
    call: Invocation, outcomes: Expr | Tensor, predictors: Tensor, intercepts: Tensor, slopes: Tensor
) -> Expr:
    builder, count = call.builder, slopes.shape[1]
    what = f"`{call.name}`: the number of intercepts"
    require_match(builder, what, intercepts.size, "the number of columns of the coefficients", count)
    observations = observation_shape(call, shape_of(outcomes), predictors.shape[:-1])
    row_at = predictor_rows(call, predictors, slopes)
    intercepts, slopes = reusable(builder, intercepts), reusable(builder, slopes)

    def term(index: Index) -> Expr:
        row = reusable(builder, row_at(index))

        def logit(k: Expr) -> Expr:
            return intercepts[k] + builder.total(row.size, lambda j: row[j] * slopes[j, k])

        logits = finite_logits(call, vector(count, logit))
        chosen = pick(builder, logits, checked_category(call, outcomes, index, count))
        return chosen - log_total_exp(builder, count, lambda k: logits[k])

    return sum_observations(call, observations, term)


def draw_category(call: Invocation, weights: Tensor) -> Expr:
    """From 0, in proportion to cheap weights. Rounding never makes it a category of weight zero."""
    builder = call.builder
    remaining = builder.cell(call.uniform() * builder.total(weights.size, lambda k: weights[k]), "remaining")
    chosen = builder.cell(0, "category")
    with builder.loop(weights.size) as k:
        left, weight = remaining.get(), weights[k]
        chosen.set(select((left >= 0) & (weight > 0), k, chosen.get()))
        remaining.set(left - weight)
    return chosen.get()


def weights_from_logits(call: Invocation, logits: Tensor) -> Tensor:
    builder, what = call.builder, f"`{call.name}`: the log odds"
    logits = reusable(builder, logits)
    require_each(builder, what, logits, lambda x: x < INFINITY, "finite or minus infinity")
    shift = exponent_shift(builder, logits.size, lambda k: logits[k])
    weights = reusable(builder, vector(logits.size, lambda k: exp(logits[k] - shift)))
    builder.check(builder.total(weights.size, lambda k: weights[k]) > 0, f"{what} must have a finite element")
    return weights


@function("categorical_rng")
def draw_categorical(call: Invocation, chances: Tensor) -> Expr:
    chances = checked_simplex(call, "probabilities", chances)
    return draw_category(call, chances) + 1


@function("categorical_logit_rng")
def draw_categorical_logit(call: Invocation, logits: Tensor) -> Expr:
    return draw_category(call, weights_from_logits(call, logits)) + 1
