"""The likelihoods of this folder as an expert writes them in JAX, with `vmap` and scans.

Each function takes the data, and gives a log likelihood and the shapes of its arguments. Priors and constraints are
mostly left out, which favours JAX.
"""

import timeit

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, vmap
from jax.flatten_util import ravel_pytree
from jax.numpy import exp, log
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln, logsumexp
from jax.scipy.stats import norm
from jax.scipy.stats import t as student

jax.config.update("jax_enable_x64", True)


def solve_lower(factor, right):
    return solve_triangular(factor, right, lower=True)


def abundance(data):
    total, seen = jnp.arange(data["most"] + 1.0), data["y"][:, :, None]
    ways = jnp.where(total >= seen, gammaln(total + 1) - gammaln(jnp.maximum(total - seen, 0) + 1), -1e9)
    fixed = ways.sum(1) - gammaln(total + 1)

    def density(a, b):
        rate, odds = (a[0] + a[1] * data["forest"])[:, None], b[0] + b[1] * data["wind"]
        slope = rate - nn.softplus(odds).sum(1, keepdims=True)
        return logsumexp(fixed + total * slope, 1).sum() - exp(rate).sum() + (data["y"] * odds).sum()

    return density, [2, 2]


def clusters(data):
    count, size = data["K"], data["D"]

    def density(weight, mu, factor):
        factor = jnp.tril(factor) + jnp.eye(size)
        inverse = vmap(solve_lower)(factor, jnp.tile(jnp.eye(size), (count, 1, 1)))
        z = (inverse[None] * (data["y"][:, None] - mu)[:, :, None]).sum(-1)
        offset = nn.log_softmax(weight) - log(jnp.diagonal(factor, 0, 1, 2)).sum(1)
        return logsumexp(offset - 0.5 * (z * z).sum(-1), 1).sum()

    return density, [count, (count, size), (count, size, size)]


def conjoint(data):
    chosen, size = nn.one_hot(data["choice"] - 1, data["C"]), data["K"]

    def density(mu, factor, z):
        taste = mu + z @ jnp.tril(factor).T
        return (nn.log_softmax((data["X"] * taste[:, None, None]).sum(-1)) * chosen).sum()

    return density, [size, (size, size), (data["R"], size)]


def cox(data):
    def density(beta):
        risk = data["X"] @ beta
        return (data["died"] * (risk - log(jnp.cumsum(exp(risk))))).sum()

    return density, [data["K"]]


def disease_map(data):
    def density(scalars, noise, field):
        field = field - field.mean()
        eta = (
            data["log_expected"]
            + scalars[0]
            + scalars[1] * data["x"]
            + exp(scalars[2]) * noise
            + exp(scalars[3]) * field
        )
        steps = field[data["from"] - 1] - field[data["to"] - 1]
        return (data["y"] * eta - exp(eta)).sum() - steps @ steps / 2 - noise @ noise / 2

    return density, [4, data["N"], data["N"]]


def hmm_long(data):
    """A tree of scaled matrix products."""
    states = data["K"]

    def density(transition, mu, sigma):
        steps, total = nn.softmax(transition) * norm.pdf(data["y"][:, None, None], mu, exp(sigma)), 0.0
        while len(steps) > 1:
            if len(steps) % 2:
                steps = jnp.concatenate([steps, jnp.eye(states)[None]])
            steps = (steps[::2, :, :, None] * steps[1::2, None]).sum(2)
            scale = steps.sum((1, 2), keepdims=True)
            steps, total = steps / scale, total + log(scale).sum()
        return total + log(steps.sum())

    return density, [(states, states), states, states]


def hmm_panel(data):
    states, observed = data["K"], log(data["step"]).T[..., None]

    def density(transition, mu, sigma):
        emitted, moves = norm.logpdf(observed, mu, exp(sigma)), nn.log_softmax(transition)

        def step(alpha, emission):
            return logsumexp(alpha[:, :, None] + moves, 1) + emission, None

        return logsumexp(lax.scan(step, emitted[0], emitted[1:], unroll=4)[0], 1).sum()

    return density, [(states, states), states, states]


def kalman(data):
    factors = data["F"]

    def density(loading, persistence, noise):
        persistence = jnp.tanh(persistence)

        def step(state, y):
            mean, spread = (
                persistence * state[0],
                persistence * state[1] * persistence[:, None] + jnp.eye(factors),
            )
            factor = jnp.linalg.cholesky(loading @ spread @ loading.T + jnp.diag(exp(noise)))
            gain, error = solve_lower(factor, loading @ spread), solve_lower(factor, y - loading @ mean)
            return (mean + gain.T @ error, spread - gain.T @ gain), -error @ error / 2 - log(
                jnp.diag(factor)
            ).sum()

        return lax.scan(step, (jnp.zeros(factors), jnp.eye(factors)), data["y"])[1].sum()

    return density, [(data["P"], factors), factors, data["P"]]


def learning(data):
    trials = (
        nn.one_hot(data["choice"].T - 1, 2),
        data["reward"].T,
        jnp.arange(data["T"])[:, None] < data["trials"],
    )

    def density(rate, sharpness):
        rate, sharpness = nn.sigmoid(rate)[:, None], 5 * nn.sigmoid(sharpness)[:, None]

        def step(value, trial):
            chosen, reward, counts = trial
            term = ((nn.log_softmax(sharpness * value) * chosen).sum(1) * counts).sum()
            return value + rate * chosen * (reward[:, None] - value), term

        return lax.scan(step, jnp.zeros((data["N"], 2)), trials, unroll=4)[1].sum()

    return density, [data["N"], data["N"]]


def neighbours(data):
    size = data["M"]

    def density(mu, logs):
        sigma, nugget, reach = exp(logs)
        factor = jnp.linalg.cholesky(exp(-data["among"] / reach) + nugget * jnp.eye(size))
        solved = solve_lower(
            factor, jnp.stack([exp(-data["apart"] / reach), data["y"][data["near"] - 1] - mu], -1)
        )
        mean, explained = mu + solved.prod(-1).sum(1), (solved[..., 0] ** 2).sum(1)
        return norm.logpdf(data["y"][size:], mean, sigma * jnp.sqrt(1 + nugget - explained)).sum()

    return density, [(), 3]


def pk_ode(data):
    import diffrax

    def subject(z, dose, measured, km):
        ka, vmax, volume = exp(z)

        def flow(_time, amount, _arguments):
            level = amount[1] / volume
            return jnp.array([-ka * amount[0], ka * amount[0] - vmax * level / (km + level)])

        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(flow), diffrax.Dopri5(), 0, 12, None, jnp.array([dose, 0]), max_steps=128, throw=False,
            saveat=diffrax.SaveAt(ts=data["times"]), stepsize_controller=diffrax.PIDController(1e-6, 1e-6),
        )  # fmt: skip
        return norm.logpdf(log(measured), log(solution.ys[:, 1] / volume), 0.5).sum()

    def density(z, km):
        return vmap(subject, (0, 0, 0, None))(z, data["dose"], data["measured"], exp(km)).sum()

    return density, [(data["N"], 3), ()]


def ragged(data):
    owner = jnp.repeat(jnp.arange(data["J"]), data["visits"])

    def density(z, sigma):
        theta = z[owner]
        mean = theta[:, 0] + theta[:, 1] * exp(-exp(theta[:, 2]) * data["age"])
        return student.logpdf(data["y"], 4, mean, exp(sigma)).sum()

    return density, [(data["J"], 3), ()]


def recapture(data):
    times = data["T"]
    when = jnp.arange(2, times + 1)[:, None]
    known_alive, last = (when > data["first"]) & (when <= data["last"]), nn.one_hot(data["last"] - 1, times).T

    def density(survival, scalars, z):
        phi = nn.sigmoid(survival[:, None] + scalars[0] * data["mass"])
        caught, never_again = nn.sigmoid(scalars[1] + exp(scalars[2]) * z), [jnp.ones(data["N"])]
        for each in phi[::-1]:
            never_again.insert(0, 1 - each + each * (1 - caught) * never_again[0])
        history = known_alive * log(phi * jnp.where(data["seen"].T[1:], caught, 1 - caught))
        return history.sum() + log((jnp.stack(never_again) * last).sum(0)).sum()

    return density, [times - 1, 3, data["N"]]


def renewal(data):
    def step(past, reproduction):
        new = reproduction * (past @ data["interval_reversed"])
        return jnp.concatenate([past[:, 1:], new[:, None]], 1), new

    def density(seed, z, scalars):
        reproduction = exp(jnp.cumsum(0.1 * exp(scalars[0]) * z, 0))[data["week"] - 1]
        mean = lax.scan(step, jnp.tile(exp(seed)[:, None], data["G"]), reproduction, unroll=4)[1]
        phi, y = exp(scalars[1]), data["cases"].T
        return (
            gammaln(y + phi) - gammaln(phi) + phi * log(phi) + y * log(mean) - (y + phi) * log(mean + phi)
        ).sum()

    return density, [data["R"], (data["W"], data["R"]), 2]


def topics(data):
    def density(share, usage):
        return logsumexp(
            nn.log_softmax(share)[data["document"] - 1] + nn.log_softmax(usage, 0)[data["word"] - 1], 1
        ).sum()

    return density, [(data["M"], data["K"]), (data["V"], data["K"])]


def volatility(data):
    def compose(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def density(scalars, z):
        h = lax.associative_scan(compose, (jnp.full(data["T"], jnp.tanh(scalars[0])), exp(scalars[1]) * z))[1]
        return norm.logpdf(data["y"], 0, exp((scalars[2] + h) / 2)).sum() - z @ z / 2

    return density, [3, data["T"]]


def wide(data):
    def density(z, scales):
        eta = data["X"] @ (z * exp(scales))
        return (data["y"] * eta - nn.softplus(eta)).sum()

    return density, [data["P"], data["P"]]


def compiled(name, data, chains, repeats=20):
    """A function that times a gradient of all chains, inside one compiled loop."""
    arrays = {
        key: jnp.asarray(value) if isinstance(value, np.ndarray) else value for key, value in data.items()
    }
    density, shapes = globals()[name](arrays)
    flat, unravel = ravel_pytree([jnp.zeros(shape) for shape in shapes])
    gradient = vmap(jax.value_and_grad(lambda point: density(*unravel(point))))

    def step(_, state):
        value, slope = gradient(state[0])
        return state[0] + 1e-14 * slope, state[1] + value

    loop = jax.jit(lambda points: lax.fori_loop(0, repeats, step, (points, jnp.zeros(chains))))
    points = 0.1 * jax.random.normal(jax.random.PRNGKey(1), (chains, flat.size))
    assert jnp.isfinite(jax.block_until_ready(loop(points))[0]).all()
    return lambda: (
        min(timeit.repeat(lambda: jax.block_until_ready(loop(points)), number=1, repeat=3)) / repeats
    )
