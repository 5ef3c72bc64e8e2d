"""All of ArviZ's groups for a fit. A response has one name, and one set of dimensions, in each group."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Final, Unpack

import numpy as np
from numpy.typing import NDArray

from stannite.data import Values, as_mapping
from stannite.postfit.pointwise import observed_rows
from stannite.postfit.program_fit import LOG_LIK, REPLICATE, ProgramFit
from stannite.postfit.program_priors import observed_names
from stannite.postfit.requests import Options, listed, random_numbers, refuse_others, responses_of
from stannite.postfit.sensitivity import LOG_PRIOR
from stannite.results import Fit
from stannite.results.draws import Variable
from stannite.results.netcdf import Group
from stannite.results.storage import arviz_groups, dim_names, posterior_names
from stannite.support.errors import DataError

if TYPE_CHECKING:
    import xarray as xr

    from stannite.postfit.fit import FormulaFit

Arrays = Mapping[str, NDArray[Any]]

_SAMPLE_DIMS: Final = ("chain", "draw")


def _group(arrays: Arrays, *, of_draws: bool = True, coords: Mapping[str, Any] = {}) -> Group:
    """`coords` label the dimensions that they name, and the others are counted from 0."""
    leading = _SAMPLE_DIMS * of_draws
    shaped = (Variable(name, values if of_draws else values[None, None]) for name, values in arrays.items())
    names, variables, labels = posterior_names(shaped), {}, dict[str, Any]()
    for name, values in arrays.items():
        dims = leading + dim_names(names[name], values.ndim - len(leading))
        variables[names[name]] = (dims, values)
        labels |= {
            dim: coords.get(dim, np.arange(size)) for dim, size in zip(dims, values.shape, strict=True)
        }
    return Group(variables, labels)


def _posterior(fit: Fit, without: Collection[str]) -> dict[str, Group]:
    contents = fit._contents.copy()
    contents["variables"] = {
        name: each for name, each in contents["variables"].items() if name not in without
    }
    groups = arviz_groups(fit._contents)
    contents.pop("warmup", None)
    return groups | arviz_groups(contents)


def _tree(groups: Mapping[str, Group]) -> "xr.DataTree":
    import xarray as xr

    kept = {name: group for name, group in groups.items() if group.variables or name == "posterior"}
    return xr.DataTree.from_dict({name: xr.Dataset(*group) for name, group in kept.items()})


def _log_prior(fit: Fit) -> Group:
    return _group({LOG_PRIOR: fit.variable(LOG_PRIOR)} if LOG_PRIOR in fit._variables else {})


def _require_fit(prior: object, kind: type, what: str) -> None:
    if not isinstance(prior, kind | None):
        raise DataError(f"`prior` must be {what}, not a {type(prior).__name__}.")


def to_arviz(
    fit: "FormulaFit",
    *,
    log_likelihood: bool = False,
    posterior_predictive: bool = False,
    prior: "FormulaFit | None" = None,
    **options: Unpack[Options],
) -> "xr.DataTree":
    """ArviZ's container: `posterior`, `sample_stats`, `log_prior` and any `prior`.

    `log_likelihood` and `posterior_predictive` add those groups, which hold draws × rows; `options` are theirs.
    `prior` is a fit with `sample_prior="only"`, which gives that group all its variables, and `prior_predictive`.
    With any of these, it has `observed_data` and `constant_data`, and `posterior` has only the parameters.
    """
    refuse_others(
        "to_arviz", options, [name for name in Options.__annotations__ if name not in ("ndraws", "draw_ids")]
    )
    _require_fit(prior, type(fit), 'a fit of `brm` with `sample_prior="only"`')
    if prior is not None and prior._model.spec.sample_prior != "only":
        raise DataError('`prior` must be a fit with `sample_prior="only"`.')
    model, responses = fit._model, responses_of(fit, options.get("resp"))
    apart = {name for name in fit._variables if name == LOG_PRIOR or name.startswith("prior_")}
    is_whole = log_likelihood or posterior_predictive or prior is not None
    if options and not is_whole:
        raise DataError(
            f"`{next(iter(options))}` has no use without `log_likelihood` or `posterior_predictive`."
        )
    groups = _posterior(fit, apart if is_whole else ())
    prior = fit if prior is None and model.spec.sample_prior == "only" else prior
    groups["prior"] = _posterior(prior, apart)["posterior"] if prior else _drawn_prior(fit)
    groups["log_prior"] = _log_prior(fit)
    if not is_whole:
        return _tree(groups)
    rows = [(one, observed_rows(fit, None, one.name)) for one in responses]
    observed = {one.label: model.response(resp=one.name)[places] for one, places in rows}
    coords: dict[str, Any] = {}
    for (one, places), (dims, values) in zip(
        rows, _group(observed, of_draws=False).variables.values(), strict=True
    ):
        index = model.index_of(one.nobs, one.name)[places]
        coords[dims[0]] = index.to_numpy() if index.is_unique and index.nlevels == 1 else places
        if values.ndim > 1 and values.shape[1] == len(one.categories):
            coords[dims[1]] = np.array(one.categories, dtype=object)
    groups["observed_data"] = _group(observed, of_draws=False, coords=coords)
    events = {}
    for one, places in rows:
        # ArviZ's survival curves look under the response's name for 1 at an event, and 0 at right censoring.
        if (codes := model.censoring(resp=one.name)) is not None and np.isin(codes, [0, 1]).all():
            events[one.label] = 1 - codes[places]
    groups["constant_data"] = Group(
        {**_predictors(fit).variables, **_group(events, of_draws=False).variables}
    )

    def by_response(source: "FormulaFit", method: str) -> Group:
        arrays = {}
        for one, places in rows:
            values = getattr(source, method)(**{**options, "resp": one.name})
            values = values if len(places) == values.shape[1] else values[:, places]
            arrays[one.label] = values.reshape(*source._shape, *values.shape[1:])
        return _group(arrays, coords=coords)

    if log_likelihood:
        groups["log_likelihood"] = by_response(fit, "log_lik")
    if posterior_predictive:
        groups["posterior_predictive"] = by_response(fit, "posterior_predict")
    if posterior_predictive and prior:
        groups["prior_predictive"] = (
            groups["posterior_predictive"] if prior is fit else by_response(prior, "posterior_predict")
        )
    return _tree(groups)


def _predictors(fit: "FormulaFit") -> Group:
    table, responses = fit._model.table, {name for one in fit._model.responses for name in one.columns}
    columns = {str(name): table[name].to_numpy() for name in table if name not in responses}
    named = _group(columns, of_draws=False).variables
    return Group(
        {name: (("row",) if "row" not in named else dims, values) for name, (dims, values) in named.items()}
    )


def _drawn_prior(fit: "FormulaFit") -> Group:
    """Those variables of which `sample_prior="yes"` drew every scalar. Scalars that share a prior get it shuffled."""
    rng, arrays = random_numbers(fit, None), {}
    for name, variable in fit._variables.items():
        first = variable.whole()._replace(positions=np.arange(min(variable.size, 1))).names()
        if not (first and fit._model.prior_of(first[0])):
            continue
        if None not in (sources := [fit._model.prior_of(each) for each in variable.whole().names()]):
            # The elements of a joint prior, such as a simplex, keep their draws together.
            orders = [rng.permutation(fit._draw_count)] * len(sources)
            if len(set(sources)) < len(sources):
                orders = [rng.permutation(fit._draw_count) for _ in sources]
            draws = np.column_stack(
                [fit.stan_variable(str(each))[order] for each, order in zip(sources, orders, strict=True)]
            )
            arrays[name] = draws.reshape(-1, *variable.dims, order="F").reshape(variable.values.shape)
    contents = fit._contents.copy()
    contents["variables"] = arrays
    contents.pop("warmup", None)
    return arviz_groups(contents)["posterior"]


def of_program(
    fit: ProgramFit, log_likelihood: Any, posterior_predictive: Any, prior: Fit | None, data: Values
) -> "xr.DataTree":
    _require_fit(prior, Fit, "a fit")
    given = as_mapping(fit._inputs.data if data is None and fit._inputs else data, "data")
    arrays = {
        name: np.asarray(value) for name, value in given.items() if not isinstance(value, Mapping | tuple)
    }
    responses = observed_names(fit._program_of()) if fit._inputs else []
    if posterior_predictive is True:
        posterior_predictive = [name for name in fit._variables if name.endswith(REPLICATE)]
        if not posterior_predictive:
            hint = 'Name the variable, as in `posterior_predictive={"y": "y_new"}`.'
            raise DataError(f"The fit has no variable whose name ends in `{REPLICATE}`.", hint=hint)
    if log_likelihood is True:
        log_likelihood = fit._log_density("log_likelihood", LOG_LIK)[0].variable.name

    def by_response(names: Any) -> dict[str, str]:
        """A variable goes by the one response of its shape, unless its name or the user says which."""
        if isinstance(names, Mapping):
            return dict(names)
        found = {}
        for name in listed(names or []):
            alike = [
                one
                for one in responses
                if one in arrays and arrays[one].shape == fit.variable(name).shape[2:]
            ]
            stem = name.removesuffix(REPLICATE)
            is_plain = stem not in arrays and len(alike) == 1 and alike[0] not in found
            found[alike[0] if is_plain else stem] = name
        return found

    replicates = by_response(posterior_predictive)
    responses = list(dict.fromkeys([*responses, *replicates]))
    moved = {"log_likelihood": by_response(log_likelihood), "posterior_predictive": replicates}
    apart = {LOG_PRIOR, *(name for names in moved.values() for name in names.values())}
    groups = _posterior(fit, apart) | {"log_prior": _log_prior(fit)}
    for group, names in moved.items():
        groups[group] = _group({response: fit.variable(name) for response, name in names.items()})
    if prior:
        groups["prior"] = _posterior(prior, apart)["posterior"]
        drawn = {response: name for response, name in replicates.items() if name in prior._variables}
        groups["prior_predictive"] = _group(
            {response: prior.variable(name) for response, name in drawn.items()}
        )
    observed = {*responses, *moved["log_likelihood"]}
    for group, is_observed in (("observed_data", True), ("constant_data", False)):
        chosen = {name: values for name, values in arrays.items() if (name in observed) == is_observed}
        groups[group] = _group(chosen, of_draws=False)
    return _tree(groups)
