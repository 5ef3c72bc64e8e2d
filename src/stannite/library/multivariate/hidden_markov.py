"""Hidden Markov models, and the linear Gaussian state space model."""

from typing import NamedTuple

from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import INFINITY, log, square
from stannite.ir.expr import INT, Expr, select
from stannite.library.algebra.dense import (
    cholesky,
    log_diagonal_sum,
    matmul,
    solve_triangular,
)
from stannite.library.algebra.views import as_matrix, matrix, stored, transposed, vector
from stannite.library.folds import exponent_shift, shifted_weight
from stannite.library.multivariate.arguments import density
from stannite.library.multivariate.categorical import draw_category
from stannite.library.registry import Invocation, function
from stannite.library.special.gamma import HALF_LOG_TWO_PI
from stannite.library.structure import (
    require_finite,
    require_non_negative,
    require_simplex,
    require_simplex_rows,
    require_symmetric,
)
from stannite.library.values import Tensor, copy, in_memory, require_same_shape, reusable


class _Filtered(NamedTuple):
    transitions: Tensor
    predicted: Array  # each state's chance at each time, given the observations before it
    filtered: Array  # and given the one at that time too
    log_likelihood: Expr


def _filter(call: Invocation, log_densities: Tensor, transitions: Tensor, initial: Tensor) -> _Filtered:
    builder, name, (states, times) = call.builder, f"`{call.name}`", log_densities.shape
    require_same_shape(
        builder, f"{name}: the transitions and the pairs of states", transitions.shape, (states, states)
    )
    require_same_shape(builder, f"{name}: the initial probabilities and the states", initial.shape, (states,))
    log_densities, transitions, initial = (
        reusable(builder, part) for part in (log_densities, transitions, initial)
    )
    require_simplex_rows(builder, f"{name}: the transition matrix", transitions)
    require_simplex(builder, f"{name}: the initial probabilities", initial)
    predicted = builder.array((states, times + 1), name="predicted")
    filtered = builder.array((states, times), name="filtered")
    log_likelihood = builder.cell(0.0, "log_likelihood")
    with builder.loop(states) as k:
        predicted[k, 0] = initial[k]
    with builder.loop(times) as t:
        shift = exponent_shift(
            builder, states, lambda k: select(predicted[k, t] > 0, log_densities[k, t], -INFINITY)
        )
        joint = reusable(
            builder, vector(states, lambda k: shifted_weight(predicted[k, t], log_densities[k, t], shift))
        )
        evidence = builder.total(states, lambda k: joint[k])
        log_likelihood.add(shift + log(evidence))
        with builder.loop(states) as k:
            filtered[k, t] = select(evidence.eq(0), 0.0, joint[k] / evidence)
        with builder.loop(states) as k:
            predicted[k, t + 1] = builder.total(states, lambda j: filtered[j, t] * transitions[j, k])
    return _Filtered(transitions, predicted, filtered, log_likelihood.get())


@function("hmm_marginal")
def hmm_marginal(call: Invocation, log_densities: Tensor, transitions: Tensor, initial: Tensor) -> Expr:
    return _filter(call, log_densities, transitions, initial).log_likelihood


@function("hmm_hidden_state_prob")
def hmm_hidden_state_prob(call: Invocation, log_densities: Tensor, *chain: Tensor) -> Tensor:
    builder, (states, times) = call.builder, log_densities.shape
    transitions, predicted, filtered, _ = _filter(call, log_densities, *chain)
    smoothed = copy(builder, stored(builder, filtered), "smoothed")
    with builder.loop(times - 1) as step, builder.loop(states) as j:
        later = times - 1 - step

        def gain(k: Expr) -> Expr:
            return transitions[j, k] * select(
                predicted[k, later] > 0, smoothed[k, later] / predicted[k, later], 0.0
            )

        smoothed[j, later - 1] = filtered[j, later - 1] * builder.total(states, gain)
    return stored(builder, smoothed)


@function("hmm_latent_rng")
def hmm_latent_rng(call: Invocation, log_densities: Tensor, *chain: Tensor) -> Tensor:
    builder, (states, times) = call.builder, log_densities.shape
    transitions, _, filtered, _ = _filter(call, log_densities, *chain)
    path, following = builder.array((times,), INT, "path"), builder.cell(0, "following")
    with builder.loop(times) as step:
        t, successor = times - 1 - step, following.get()
        weights = vector(states, lambda k: filtered[k, t] * select(step > 0, transitions[k, successor], 1.0))
        state = draw_category(call, weights)
        following.set(state)
        path[t] = state + 1
    return in_memory(builder, call.result, path.buffer)


def _observation_noise(call: Invocation, noise: Tensor) -> Tensor:
    """A covariance matrix, which may be given as its diagonal."""
    what = f"`{call.name}`: the observations' covariance"
    if len(noise.shape) == 2:
        require_symmetric(call.builder, what, noise)
        return noise
    require_non_negative(call.builder, what, noise)
    return matrix(noise.size, noise.size, lambda i, j: select(i.eq(j), noise[i], 0.0), cheap=True)


def _sum(builder: Builder, first: Tensor, second: Tensor) -> Tensor:
    return reusable(builder, Tensor(first.type, first.shape, lambda i, j: first[i, j] + second[i, j]))


@density("gaussian_dlm_obs")
def gaussian_dlm_obs(call: Invocation, *arguments: Tensor) -> Expr:
    """Kalman's filter. Column `t` of the variate is normal about `design' * state[t]`."""
    builder, name = call.builder, f"`{call.name}`"
    parts = [reusable(builder, argument) for argument in arguments]
    for position, part in enumerate(parts, 1):
        require_finite(builder, f"{name}: argument {position}", part)
    observed, design, evolution, noise, innovation, first_mean, first_covariance = parts
    (outputs, times), states, noise = observed.shape, evolution.shape[0], _observation_noise(call, noise)
    for what, part, shape in (
        ("the design and the states by the outputs", design, (states, outputs)),
        ("the transition and the pairs of states", evolution, (states, states)),
        ("the observations' covariance and the pairs of outputs", noise, (outputs, outputs)),
        ("the states' covariance and the pairs of states", innovation, (states, states)),
        ("the initial mean and the states", first_mean, (states,)),
        ("the initial covariance and the pairs of states", first_covariance, (states, states)),
    ):
        require_same_shape(builder, f"{name}: {what}", part.shape, shape)
    require_symmetric(builder, f"{name}: the states' covariance", innovation)
    require_symmetric(builder, f"{name}: the initial covariance", first_covariance)
    mean, covariance = (
        copy(builder, as_matrix(first_mean), "mean"),
        copy(builder, first_covariance, "covariance"),
    )
    log_density = builder.cell(0.0, "log_density")
    with builder.loop(times) as t:
        ahead = reusable(builder, matmul(builder, evolution, stored(builder, mean)))
        moved = matmul(
            builder, matmul(builder, evolution, stored(builder, covariance)), transposed(evolution)
        )
        spread = _sum(builder, moved, innovation)
        shared = reusable(builder, matmul(builder, transposed(design), spread))
        forecast = _sum(builder, matmul(builder, shared, design), noise)
        factor = cholesky(builder, f"{name}: the forecast's covariance", forecast)
        expected = matmul(builder, transposed(design), ahead)
        error = solve_triangular(
            builder, factor, as_matrix(vector(outputs, lambda i: observed[i, t] - expected[i, 0]))
        )
        gain = solve_triangular(builder, factor, shared)
        with builder.loop(states) as i:
            mean[i, 0] = ahead[i, 0] + builder.total(outputs, lambda k: gain[k, i] * error[k, 0])
            with builder.loop(states) as j:
                covariance[i, j] = spread[i, j] - builder.total(outputs, lambda k: gain[k, i] * gain[k, j])
        kernel = builder.total(outputs, lambda k: 0.5 * square(error[k, 0]) + HALF_LOG_TWO_PI)
        log_density.add(call.observe(-kernel - log_diagonal_sum(builder, factor), (t,)))
    return log_density.get()
