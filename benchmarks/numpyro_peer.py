"""The workloads in NumPyro, in double precision."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model

jax.config.update("jax_enable_x64", True)


def logistic(data):
    alpha = numpyro.sample("alpha", dist.StudentT(3, 0, 2.5))
    beta = numpyro.sample("beta", dist.ImproperUniform(dist.constraints.real, (), (data["K"],)))
    numpyro.sample("y", dist.Bernoulli(logits=alpha + data["X"] @ beta), obs=data["y"])


def negbin(data):
    alpha = numpyro.sample("alpha", dist.StudentT(3, 0, 2.5))
    beta = numpyro.sample("beta", dist.Normal(0, 2).expand([data["K"]]))
    shape = numpyro.sample("shape", dist.Gamma(2, 0.1))
    tau = numpyro.sample("tau", dist.FoldedDistribution(dist.StudentT(3, 0, 2.5)).expand([2]))
    effects = (numpyro.sample("z", dist.Normal().expand([data["J"], 2])) * tau)[data["id"] - 1]
    eta = alpha + data["exposure"] + data["X"] @ beta + effects[:, 0] + effects[:, 1] * data["hour"]
    numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(eta), shape), obs=data["y"])


def _irt_priors(data):
    return (
        numpyro.sample("ability", dist.Normal().expand([data["J"]])),
        numpyro.sample("difficulty", dist.Normal(0, 2).expand([data["I"]])),
        numpyro.sample("discrimination", dist.LogNormal(0, 0.5).expand([data["I"]])),
    )


def irt(data):
    ability, difficulty, discrimination = _irt_priors(data)
    item = data["item"] - 1
    logits = discrimination[item] * (ability[data["person"] - 1] - difficulty[item])
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=data["y"])


def irt_by_item(data):
    """Each item's answers as a padded row, so that only the persons are scattered into."""
    ability, difficulty, discrimination = _irt_priors(data)
    logits = discrimination[:, None] * (ability[data["persons_by_item"]] - difficulty[:, None])
    terms = dist.Bernoulli(logits=logits).log_prob(data["y_by_item"])
    numpyro.factor("y", jnp.where(data["answered"], terms, 0).sum())


def irt_dense(data):
    """Counts for every pair of an item and a person: four times the terms, and no scatter at all."""
    ability, difficulty, discrimination = _irt_priors(data)
    logits = discrimination[:, None] * (ability - difficulty[:, None])
    numpyro.factor("y", (data["successes"] * logits - data["trials"] * jax.nn.softplus(logits)).sum())


def gp(data):
    alpha = numpyro.sample("alpha", dist.HalfNormal())
    rho = numpyro.sample("rho", dist.InverseGamma(5, 5))
    sigma = numpyro.sample("sigma", dist.HalfNormal())
    gaps = (data["x"][:, None] - data["x"]) / rho
    covariance = alpha**2 * jnp.exp(-0.5 * gaps**2) + sigma**2 * jnp.eye(data["N"])
    numpyro.sample("y", dist.MultivariateNormal(scale_tril=jnp.linalg.cholesky(covariance)), obs=data["y"])


def matmul(data):
    curves = data["L"] @ numpyro.sample("Z", dist.Normal().expand([data["N"], data["K"]]))
    numpyro.sample("Y", dist.Normal(curves, numpyro.sample("sigma", dist.LogNormal())), obs=data["Y"])


VARIANTS = {
    "logistic": [logistic],
    "negbin": [negbin],
    "irt": [irt, irt_by_item, irt_dense],
    "gp": [gp],
    "matmul": [matmul],
}
BEST = {
    "logistic": lambda: NUTS(logistic, dense_mass=True),
    "gp": lambda: NUTS(gp, dense_mass=True),
    "irt": lambda: NUTS(irt_by_item),
}


def _irt_tables(data):
    item, person = data["item"] - 1, data["person"] - 1
    trials, successes = np.zeros((2, data["I"], data["J"]))
    np.add.at(trials, (item, person), 1)
    np.add.at(successes, (item, person), data["y"])
    counts = np.bincount(item, minlength=data["I"])
    answered = np.arange(counts.max()) < counts[:, None]
    rows = np.random.default_rng(0).integers(data["N"], size=answered.shape)
    rows[answered] = np.argsort(item, kind="stable")
    by_item = {"answered": answered, "persons_by_item": person[rows], "y_by_item": data["y"][rows]}
    return {"trials": trials, "successes": successes, **by_item}


def _on_device(name, data):
    data = data | (_irt_tables(data) if name == "irt" else {})
    if name == "matmul":
        gaps = np.subtract.outer(data["x"], data["x"])
        data["L"] = np.linalg.cholesky(np.exp(-0.5 * gaps**2) + 1e-4 * np.eye(data["N"]))
    return {
        key: jnp.asarray(value) if isinstance(value, np.ndarray) else value for key, value in data.items()
    }


def device_name():
    return jax.devices()[0].device_kind


def gradient_seconds(name, data, chains, steps=100, variants=slice(None)):
    """For each way of writing the model: one gradient of all chains, inside one compiled loop with no sampler."""
    data = _on_device(name, data)

    def measure(model):
        info = initialize_model(jax.random.PRNGKey(0), model, model_args=(data,))
        flat, unravel = ravel_pytree(info.param_info.z)
        gradient = jax.vmap(jax.value_and_grad(lambda point: info.potential_fn(unravel(point))))

        def step(_, carried):
            value, slope = gradient(carried[0])
            return carried[0] + 1e-12 * slope, carried[1] + value

        loop = jax.jit(lambda points: jax.lax.fori_loop(0, steps, step, (points, jnp.zeros(chains))))
        points = 0.1 * jax.random.normal(jax.random.PRNGKey(1), (chains, flat.size))
        times = []
        for _ in range(3):
            start = time.perf_counter()
            jax.block_until_ready(loop(points))
            times.append(time.perf_counter() - start)
        return min(times) / steps

    return {model.__name__: measure(model) for model in VARIANTS[name][variants]}


def fit(name, data, seed, iterations, *, best):
    """Draws by variable, (chains, draws, ...), from four vectorized chains."""
    sampler = MCMC(
        BEST[name]() if best else NUTS(VARIANTS[name][0]),
        num_warmup=iterations,
        num_samples=iterations,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    on_device = _on_device(name, data)
    sampler.run(jax.random.PRNGKey(seed), on_device)
    return jax.device_get(sampler.get_samples(group_by_chain=True))
