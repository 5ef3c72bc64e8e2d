"""The Dirichlet, multinomial and Dirichlet-multinomial distributions."""

from stannite.ir.elementary import exp, log
from stannite.ir.expr import INT, TRUNCATE, Expr, Index, real, select
from stannite.library.algebra.views import vector
from stannite.library.folds import log_total_exp
from stannite.library.multivariate.arguments import (
    checked_simplex,
    density,
    finite_logits,
    mass,
    observation_shape,
    sum_observations,
    vector_at,
)
from stannite.library.multivariate.categorical import weights_from_logits
from stannite.library.random import binomial_draw, log_standard_gamma
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import lbeta, lgamma
from stannite.library.special.logistic import multiply_log
from stannite.library.structure import (
    require_elements,
    require_match,
    require_non_negative,
    require_positive,
)
from stannite.library.values import Tensor, in_memory, reusable


def _checked_concentrations(call: Invocation, concentrations: Tensor) -> Tensor:
    concentrations = reusable(call.builder, concentrations)
    require_positive(call.builder, f"`{call.name}`: the concentrations", concentrations)
    return concentrations


@density("dirichlet")
def dirichlet(call: Invocation, variates: Tensor, concentrations: Tensor) -> Expr:
    builder, size = call.builder, variates.shape[-1]
    what = f"`{call.name}`: the size of the variate"
    require_match(builder, what, size, "the number of concentrations", concentrations.shape[-1])
    observations = observation_shape(call, variates.shape[:-1], concentrations.shape[:-1])
    concentrations = _checked_concentrations(call, concentrations)

    def log_normalizer(index: Index) -> Expr:
        alpha = vector_at(concentrations, index)
        return lgamma(builder.total(size, lambda k: alpha[k])) - builder.total(
            size, lambda k: lgamma(alpha[k])
        )

    shared = log_normalizer(()) if len(concentrations.shape) == 1 else None

    def term(index: Index) -> Expr:
        shares, alpha = (
            checked_simplex(call, "variate", vector_at(variates, index)),
            vector_at(concentrations, index),
        )
        kernel = builder.total(size, lambda k: multiply_log(alpha[k] - 1, shares[k]))
        return kernel + (log_normalizer(index) if shared is None else shared)

    return sum_observations(call, observations, term)


def _checked_counts(call: Invocation, counts: Tensor, categories: Expr) -> tuple[Tensor, Expr]:
    """The counts, and their total."""
    what = f"`{call.name}`: the number of counts"
    require_match(call.builder, what, counts.size, "the number of categories", categories)
    counts = reusable(call.builder, counts)
    require_non_negative(call.builder, f"`{call.name}`: the counts", counts)
    return counts, call.builder.total(categories, lambda k: counts[k])


@mass("multinomial")
def multinomial(call: Invocation, counts: Tensor, chances: Tensor) -> Expr:
    counts, trials = _checked_counts(call, counts, chances.size)
    chances = checked_simplex(call, "probabilities", chances)

    def term(k: Expr) -> Expr:
        return select(counts[k] > 0, counts[k] * log(chances[k]), 0.0) - lgamma(counts[k] + 1)

    return call.observe(lgamma(trials + 1) + call.builder.total(chances.size, term), ())


@mass("multinomial_logit")
def multinomial_logit(call: Invocation, counts: Tensor, logits: Tensor) -> Expr:
    counts, trials = _checked_counts(call, counts, logits.size)
    logits = finite_logits(call, logits)
    log_total = log_total_exp(call.builder, logits.size, lambda k: logits[k])
    terms = call.builder.total(
        logits.size, lambda k: counts[k] * (logits[k] - log_total) - lgamma(counts[k] + 1)
    )
    return call.observe(lgamma(trials + 1) + terms, ())


@mass("dirichlet_multinomial")
def dirichlet_multinomial(call: Invocation, counts: Tensor, concentrations: Tensor) -> Expr:
    builder, size = call.builder, concentrations.size
    counts, trials = _checked_counts(call, counts, size)
    alpha = _checked_concentrations(call, concentrations)

    def log_arrangements(count: Expr, concentration: Expr) -> Expr:
        """Through the beta function, which keeps its digits when the concentration is large."""
        return select(count > 0, -log(count) - lbeta(concentration, count), 0.0)

    within = builder.total(size, lambda k: log_arrangements(counts[k], alpha[k]))
    return call.observe(within - log_arrangements(trials, builder.total(size, lambda k: alpha[k])), ())


@function("dirichlet_rng")
def draw_dirichlet(call: Invocation, concentrations: Tensor) -> Tensor:
    builder, alpha = call.builder, _checked_concentrations(call, concentrations)
    logs = builder.array(alpha.shape, name="log_gammas")
    with builder.loop(alpha.size) as k:
        logs[k] = log_standard_gamma(call, alpha[k])
    log_total = log_total_exp(builder, alpha.size, lambda k: logs[k])
    return vector(alpha.size, lambda k: exp(logs[k] - log_total))


def _draw_counts(call: Invocation, weights: Tensor, trials: Expr) -> Tensor:
    """Each category takes a binomial share of the trials that the later ones have left."""
    builder, size = call.builder, weights.size
    require_elements(builder, f"`{call.name}`: the list of categories", weights)
    require_non_negative(builder, f"`{call.name}`: the number of trials", trials)
    # Summed and not subtracted, so that the last category with any weight takes all that is left.
    reach, so_far = builder.array((size,), name="reach"), builder.cell(0.0, "weight")
    with builder.loop(size) as k:
        so_far.set(so_far.get() + weights[k])
        reach[k] = so_far.get()
    counts, left = builder.array((size,), INT, "counts"), builder.cell(trials, "trials")
    with builder.loop(size) as step:
        category = size - 1 - step
        chance = select(reach[category] > 0, weights[category] / reach[category], 0.0)
        counts[category] = TRUNCATE(binomial_draw(call, real(left.get()), chance))
        left.set(left.get() - counts[category])
    return in_memory(builder, call.result, counts.buffer)


@function("multinomial_rng")
def draw_multinomial(call: Invocation, chances: Tensor, trials: Expr) -> Tensor:
    return _draw_counts(call, checked_simplex(call, "probabilities", chances), trials)


@function("multinomial_logit_rng")
def draw_multinomial_logit(call: Invocation, logits: Tensor, trials: Expr) -> Tensor:
    return _draw_counts(call, weights_from_logits(call, logits), trials)


@function("dirichlet_multinomial_rng")
def draw_dirichlet_multinomial(call: Invocation, concentrations: Tensor, trials: Expr) -> Tensor:
    return _draw_counts(call, reusable(call.builder, draw_dirichlet(call, concentrations)), trials)
