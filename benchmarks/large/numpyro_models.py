"""Some of the cases in NumPyro, with brms's priors, non-centered effects and four chains."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

jax.config.update("jax_enable_x64", True)
numpyro.set_host_device_count(4)


def _location_and_scale(response):
    median = np.median(response)
    return round(median, 1), max(2.5, round(1.4826 * np.median(np.abs(response - median)), 1))


def _spread(name, scale, shape=()):
    return numpyro.sample(name, dist.FoldedDistribution(dist.StudentT(3, 0, scale)).expand(shape))


def _population(columns, location=0.0, scale=2.5):
    """The columns are centered."""
    intercept = numpyro.sample("Intercept", dist.StudentT(3, location, scale))
    if not columns.shape[1]:
        return intercept
    return intercept + columns @ numpyro.sample(
        "b", dist.ImproperUniform(dist.constraints.real, (), columns.shape[1:])
    )


def _intercepts(groups, scale=2.5):
    total = 0.0
    for name, levels in groups.items():
        standard = numpyro.sample(f"z_{name}", dist.Normal().expand([levels.max() + 1]))
        total += numpyro.deterministic(f"r_{name}", _spread(f"sd_{name}", scale) * standard)[levels]
    return total


def _correlated(name, count, size, scale=2.5):
    root = _spread(f"sd_{name}", scale, [size])[:, None] * numpyro.sample(f"L_{name}", dist.LKJCholesky(size))
    standard = numpyro.sample(f"z_{name}", dist.Normal().expand([count, size]))
    return numpyro.deterministic(f"r_{name}", standard @ root.T)


def _groups(rows, *names):
    return {name: rows.groupby(name.split(":"), observed=True).ngroup().to_numpy() for name in names}


def _centered(columns, weights=None):
    columns = np.asarray(columns, float)
    return jnp.asarray(columns - np.average(columns, axis=0, weights=weights))


def _crossed(response, columns, groups):
    location, scale = _location_and_scale(response)

    def model():
        mean = _population(columns, location, scale) + _intercepts(groups, scale)
        numpyro.sample("y", dist.Normal(mean, _spread("sigma", scale)), obs=response)

    return model


def lecturers(rows):
    return _crossed(rows.y.to_numpy(float), _centered(rows[["service"]]), _groups(rows, "s", "d", "dept"))


def films(rows):
    return _crossed(rows.rating.to_numpy(float), np.empty((len(rows), 0)), _groups(rows, "userId", "movieId"))


def schools(rows):
    score, grade = rows.score.to_numpy(float), rows.gcsecnt.to_numpy()
    columns, groups = (
        _centered(np.column_stack([grade, rows.gender == "M"])),
        _groups(rows, "lea", "lea:school"),
    )
    location, scale = _location_and_scale(score)

    def model():
        mean = _population(columns, location, scale)
        for name, levels in groups.items():
            effects = _correlated(name, levels.max() + 1, 2, scale)[levels]
            mean += effects[:, 0] + effects[:, 1] * grade
        numpyro.sample("y", dist.Normal(mean, _spread("sigma", scale)), obs=score)

    return model


def survey(rows):
    """As binomial counts, one for each cell."""
    cells = (
        rows.groupby(["state", "age", "school", "origin", "female"]).vote.agg(["sum", "count"]).reset_index()
    )
    groups = _groups(cells, "state", "age", "school", "origin", "state:origin", "age:school", "state:age")
    columns, votes, asked = (
        _centered(cells[["female"]], cells["count"]),
        *cells[["sum", "count"]].to_numpy().T,
    )

    def model():
        numpyro.sample(
            "y", dist.Binomial(asked, logits=_population(columns) + _intercepts(groups)), obs=votes
        )

    return model


def firms(rows):
    """The dummies are an index."""
    firm, x, counts = rows.firm.cat.codes.to_numpy(), _centered(rows.x), rows.y.to_numpy()
    shares = np.bincount(firm) / len(rows)
    location, scale = _location_and_scale(np.log(np.where(counts == 0, 0.1, counts)))

    def model():
        b = numpyro.sample("b", dist.Normal(0, 2).expand([len(shares)]))
        effects = b.at[0].set(0)
        intercept = numpyro.sample("Intercept", dist.StudentT(3, location, scale))
        log_rate = intercept + b[0] * x + (effects - shares @ effects)[firm]
        numpyro.factor("y", (counts * log_rate - jnp.exp(log_rate)).sum())

    return model


MODELS = {model.__name__: model for model in (lecturers, films, schools, survey, firms)}


def fit(name, rows, seed, draws):
    """Draws by variable as `(chains, draws, ...)`, the divergences, and the gradients of warm-up and sampling."""
    sampler = MCMC(
        NUTS(MODELS[name](rows)), num_warmup=draws, num_samples=draws, num_chains=4,
        chain_method="parallel" if jax.default_backend() == "cpu" else "vectorized", progress_bar=False,
    )  # fmt: skip
    # One run keeps the warm-up too, so that its steps are counted and the loop is compiled once.
    sampler._set_collection_params(lower=0)
    sampler.run(jax.random.PRNGKey(seed), extra_fields=["num_steps"])
    values, statistics = jax.device_get((sampler.get_samples(True), sampler.get_extra_fields(True)))
    kept = {name: each[:, -draws:] for name, each in values.items() if not name.startswith(("z_", "L_"))}
    return kept, int(statistics["diverging"][:, -draws:].sum()), int(statistics["num_steps"].sum())
