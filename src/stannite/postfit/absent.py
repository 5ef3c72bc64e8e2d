"""What to use for the functions of brms that are not methods of a fit."""

from typing import Final

_INSTEAD: Final = {
    "add_criterion": "Keep the result of `fit.loo()`, and give it to `stannite.loo_compare`.",
    "as_draws as_draws_array as_draws_df as_draws_matrix posterior_samples variables": "Use `fit.draws()`.",
    "bayes_factor bridge_sampler post_prob": "Compare models with `stannite.loo_compare`, or test a point with "
    "`fit.hypothesis`.",
    "expose_functions": "Call the function in the generated quantities of a `stannite.Model`.",
    "kfold_predict": "`fit.kfold(save_fits=True).fits` can each predict the rows of their fold.",
    "loo_compare model_weights loo_model_weights": "Use `stannite.loo_compare(first, second)`.",
    "loo_predict loo_R2 loo_subsample": "`fit.loo()` gives each row's density, in bounded memory.",
    "marginal_effects": "Use `fit.conditional_effects()`.",
    "mcmc_plot": "Use `fit.plot()` or `fit.pairs()`, or give `fit.to_arviz()` to ArviZ.",
    "neff_ratio posterior_interval posterior_summary rhat": "Use `fit.summary()`.",
    "nobs": "Use `len(fit.data)`.",
    "nuts_params": "Use `fit.sampler_diagnostics()`.",
    "posterior_average pp_average pp_mixture": "`fit.draws()` and `fit.posterior_predict()` have what it is made from.",
    "predictive_error": "Use `fit.residuals(summary=False)`.",
    "predictive_interval": "Use `fit.predict(probs=[0.05, 0.95])`.",
}


def missing_method(name: str) -> AttributeError | None:
    for names, instead in _INSTEAD.items():
        if name in names.split():
            return AttributeError(f"A fit has no method for `{name}` of brms.\nHint: {instead}")
    return None
