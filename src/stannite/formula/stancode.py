"""The Stan program of a model. Sizes and data-dependent priors are data, so new data reuse the text."""

from stannite.formula.default_priors import PRIOR_DATA_MEANINGS
from stannite.formula.prior_matching import MatchedPriors
from stannite.formula.spec import ModelSpec
from stannite.formula.stan_parameters import parameter_text
from stannite.formula.stan_predictors import linear_predictor, predictor_declarations
from stannite.formula.stan_text import block, comment, commented, join_blocks, row_declaration
from stannite.formula.syntax import show


def model_program(spec: ModelSpec, priors: MatchedPriors, prior_only: bool) -> str:
    text = parameter_text(spec, priors)
    links = ", ".join(f"{predictor.link.name} link for {predictor.dpar}" for predictor in spec.predictors)
    log_prior = [commented("real lprior = 0;", "log prior density"), *text.priors]
    return join_blocks(
        map(comment, [*spec.formula.parts, f"{spec.family.name} family, {links}"]),
        block("data", _data(spec, priors)),
        block("transformed data", text.transformed_data),
        block("parameters", text.parameters),
        block("transformed parameters", [*text.transformed_parameters, *log_prior]),
        block("model", [*([] if prior_only else _likelihood(spec)), "target += lprior;", *text.model]),
        block("generated quantities", text.generated_quantities),
    )


def _data(spec: ModelSpec, priors: MatchedPriors) -> list[str]:
    row_count, *others = predictor_declarations(spec).values()
    return [
        row_count,
        commented(row_declaration("Y", spec.family.support), show(spec.response)),
        *others,
        *(commented(f"real {name};", PRIOR_DATA_MEANINGS[name]) for name in priors.data_names),
    ]


def _likelihood(spec: ModelSpec) -> list[str]:
    on_link_scale = spec.family.link_densities.get(spec.family.link_of("mu").name)
    density = on_link_scale or spec.family.density
    lines = [
        line
        for predictor in spec.predictors
        for line in linear_predictor(
            spec, predictor, centered=True, apply_link=predictor.dpar != "mu" or on_link_scale is None
        )
    ]
    whole = {name: name for name in ("Y", *spec.quantities)}
    if "weights" not in spec.additions:
        return [*lines, f"target += {density.format_map(whole)};"]
    one_row = {name: f"{name}[n]" for name in whole} | {dpar.name: dpar.name for dpar in spec.constant_dpars}
    scalar_density = density.replace(".*", "*").replace("./", "/").format_map(one_row)
    return [*lines, *block("for (n in 1:N)", [f"target += weights[n] * {scalar_density};"])]
