"""Stan text for parameters: each kind says what it adds to each block, priors included."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stannite.errors import FormulaError
from stannite.formula.default_priors import Address, dpar_field
from stannite.formula.families import Dpar
from stannite.formula.prior_matching import Bounds, MatchedPrior, MatchedPriors
from stannite.formula.priors import Distribution, stan_number
from stannite.formula.spec import GroupBlock, ModelSpec, Predictor
from stannite.formula.stan_text import block, commented, constraint


@dataclass(slots=True)
class ParameterText:
    """Lines for each block of the program; `priors` add to `lprior`."""

    transformed_data: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    transformed_parameters: list[str] = field(default_factory=list)
    priors: list[str] = field(default_factory=list)
    model: list[str] = field(default_factory=list)
    generated_quantities: list[str] = field(default_factory=list)


def parameter_text(spec: ModelSpec, priors: MatchedPriors) -> ParameterText:
    text = ParameterText()
    for predictor in spec.predictors:
        if predictor.design.intercept:
            _add_intercept(text, predictor, priors)
        if predictor.design.terms:
            _add_slopes(text, predictor, priors)
    for dpar in spec.constant_dpars:
        _add_constant_dpar(text, dpar, priors)
    for effects in spec.blocks:
        _add_group_scales(text, effects, priors)
        _add_group_effects(text, effects, priors)
    return text


def _add_intercept(text: ParameterText, predictor: Predictor, priors: MatchedPriors) -> None:
    suffix, prior = predictor.suffix, priors.at(Address("Intercept", dpar_field(predictor.dpar)))
    declaration = f"real{constraint(*prior.bounds)} Intercept{suffix};"
    text.priors += _log_prior(f"Intercept{suffix}", prior)
    if not predictor.design.terms:
        text.parameters.append(declaration)
        text.generated_quantities.append(f"real b{suffix}_Intercept = Intercept{suffix};")
        return
    count, matrix, centered, means = (stem + suffix for stem in ("K", "X", "Xc", "means_X"))
    text.transformed_data += [
        f"vector[{count}] {means};",
        commented(
            f"matrix[N, {count}] {centered};", "centered, which decouples the intercept from the slopes"
        ),
        *block(
            f"for (k in 1:{count})",
            [f"{means}[k] = mean({matrix}[:, k]);", f"{centered}[:, k] = {matrix}[:, k] - {means}[k];"],
        ),
    ]
    text.parameters.append(commented(declaration, "with the predictors at their means"))
    at_zero = f"real b{suffix}_Intercept = Intercept{suffix} - dot_product({means}, b{suffix});"
    text.generated_quantities.append(commented(at_zero, "with the predictors at zero"))


def _add_slopes(text: ParameterText, predictor: Predictor, priors: MatchedPriors) -> None:
    name, count, dpar = f"b{predictor.suffix}", f"K{predictor.suffix}", dpar_field(predictor.dpar)
    each = [priors.at(Address("b", dpar, coef=coef)) for coef in predictor.design.column_names]
    text.parameters.append(commented(f"vector{constraint(*each[0].bounds)}[{count}] {name};", "coefficients"))
    text.priors += _vector_log_prior(name, count, each)


def _add_constant_dpar(text: ParameterText, dpar: Dpar, priors: MatchedPriors) -> None:
    prior = priors.at(Address(dpar.name))
    text.parameters.append(commented(f"real{constraint(*prior.bounds)} {dpar.name};", dpar.meaning))
    text.priors += _log_prior(dpar.name, prior)


def _add_group_scales(text: ParameterText, effects: GroupBlock, priors: MatchedPriors) -> None:
    name, group = f"sd_{effects.number}", effects.grouping.name
    each = [
        priors.at(Address("sd", dpar_field(part.dpar), group, coef))
        for part in effects.parts
        for coef in part.design.coefficient_names
    ]
    if len({prior.bounds for prior in each}) > 1:
        raise FormulaError(f"Standard deviations over `{group}` that share an id must have the same bounds.")
    bounds = constraint(*each[0].bounds)
    stan_type = f"real{bounds}" if effects.size == 1 else f"vector{bounds}[{effects.size}]"
    text.parameters.append(commented(f"{stan_type} {name};", f"spread between the levels of {group}"))
    text.priors += _vector_log_prior(name, str(effects.size), each)


def _add_group_effects(text: ParameterText, effects: GroupBlock, priors: MatchedPriors) -> None:
    sd, z, cholesky, r, cor = (f"{stem}_{effects.number}" for stem in ("sd", "z", "L", "r", "cor"))
    size, group = effects.size, effects.grouping.name
    z_type, value = effects.stan_type, f"{sd} * {z}" if size == 1 else f"diag_post_multiply({z}, {sd})"
    if effects.correlated:
        z_type = f"matrix[{size}, {effects.grouping.count_name}]"
        value = f"(diag_pre_multiply({sd}, {cholesky}) * {z})'"
        text.parameters.append(commented(f"cholesky_factor_corr[{size}] {cholesky};", "their correlation"))
        if lkj := priors.at(Address("cor", group=group)).distribution:
            text.priors.append(f"lprior += lkj_corr_cholesky_lpdf({cholesky} | {lkj.arguments[0]});")
        correlation = f"matrix[{size}, {size}] {cor} = multiply_lower_tri_self_transpose({cholesky});"
        text.generated_quantities.append(correlation)
    text.parameters.append(commented(f"{z_type} {z};", "standardized effects"))
    text.transformed_parameters.append(
        commented(f"{effects.stan_type} {r} = {value};", f"effects of {group}")
    )
    text.model.append(f"target += std_normal_lpdf({z if size == 1 else f'to_vector({z})'});")


def _vector_log_prior(name: str, count: str, each: Sequence[MatchedPrior]) -> Iterator[str]:
    if len(set(each)) == 1:
        yield from _log_prior(name, each[0], count)
        return
    last = 0
    for prior, run in itertools.groupby(each):
        first, last = last + 1, last + len(list(run))
        if first == last:
            yield from _log_prior(f"{name}[{first}]", prior)
        else:
            yield from block(f"for (k in {first}:{last})", _log_prior(f"{name}[k]", prior))


def _log_prior(variate: str, prior: MatchedPrior, count: str = "1") -> list[str]:
    if prior.distribution is None:
        return []
    density = f"lprior += {_call(prior.distribution, 'lpdf', variate)}"
    log_mass = _log_mass_within(prior.distribution, prior.bounds)
    if log_mass is None:
        return [f"{density};"]
    return [density, f"        - {log_mass if count == '1' else f'{count} * {log_mass}'};"]


def _log_mass_within(distribution: Distribution, bounds: Bounds) -> str | None:
    """`None` where the bounds cut nothing off."""
    lower = bounds.lower if bounds.lower > distribution.lower else -math.inf
    upper = bounds.upper if bounds.upper < distribution.upper else math.inf
    if math.isinf(upper):
        return None if math.isinf(lower) else _call(distribution, "lccdf", stan_number(lower))
    below_upper = _call(distribution, "lcdf", stan_number(upper))
    if math.isinf(lower):
        return below_upper
    return f"log_diff_exp({below_upper}, {_call(distribution, 'lcdf', stan_number(lower))})"


def _call(distribution: Distribution, suffix: str, variate: str) -> str:
    given = f" | {', '.join(distribution.arguments)}" if distribution.arguments else ""
    return f"{distribution.name}_{suffix}({variate}{given})"
