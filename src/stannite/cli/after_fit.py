"""The commands that predict from a saved fit, and compute its effects, criteria and pictures."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import Argument, Option

import stannite as st
from stannite.cli.inputs import name_of, or_standard_input
from stannite.cli.options import Seed, given
from stannite.support.arguments import one_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from stannite.postfit.effects.estimates import Estimates
    from stannite.postfit.fit import FormulaFit

_OF_DRAWS: Final = ("trace", "pairs", "intervals", "areas", "forest", "hist", "dens")
_OF_A_FORMULA: Final = ("effects", "smooths", "check")

Saved = Annotated[Path, Argument(metavar="FIT.nc", help="A saved fit.", callback=or_standard_input)]
At = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=A,B", help="Use these values, with other columns at typical ones. Repeatable."),
]
By = Annotated[list[str] | None, Option(metavar="COLUMN", help="Average within its groups. Repeatable.")]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="The weight of each row in an average.")]
Type = Annotated[
    str | None,
    Option(
        "--type",
        metavar="NAME",
        help="response, link, prediction (with noise), survival, hazard, cumhaz or rmst.",
    ),
]
Times = Annotated[str | None, Option(metavar="A,B", help="The times of a survival or hazard curve.")]
Transform = Annotated[str | None, Option(metavar="exp|ln", help="Show the draws on this scale.")]
Groups = Annotated[str | None, Option(metavar="NA|FORMULA", help="The group terms to use; NA for none.")]
NewLevels = Annotated[bool, Option("--allow-new-levels", help="Groups may be unseen, or absent.")]
Parameter = Annotated[str | None, Option(metavar="NAME", help="A parameter in place of the mean.")]
Response = Annotated[str | None, Option(metavar="NAME", help="One of several responses.")]
Probability = Annotated[float, Option(help="The probability within an interval.")]
Draws = Annotated[int | None, Option(help="Use only this many draws.")]
Device = Annotated[str | None, Option(metavar="ID", help="By default, the device of the fit.")]
Csv = Annotated[bool, Option("--csv", help="Write CSV, at full precision.")]
Picture = Annotated[Path | None, Option(metavar="FILE.png", help="Also draw the result, as PNG, PDF or SVG.")]


def predict(
    saved: Saved,
    newdata: Annotated[
        Path | None,
        Argument(metavar="[NEW.csv]", help="By default, the fitted rows.", callback=or_standard_input),
    ] = None,
    at: At = None,
    by: By = None,
    weights: Weights = None,
    kind: Type = None,
    times: Times = None,
    transform: Transform = None,
    re_formula: Groups = None,
    allow_new_levels: NewLevels = False,
    dpar: Parameter = None,
    nlpar: Parameter = None,
    resp: Response = None,
    prob: Probability = 0.95,
    ndraws: Draws = None,
    seed: Seed = None,
    device: Device = None,
    csv: Csv = False,
    plot: Picture = None,
) -> None:
    """Predict each row of a table, or each group's mean, from a saved fit."""
    _require_picture(plot)
    fit = _formula_fit(saved)
    options = given(type=kind, times=times and _numbers(times), re_formula=re_formula, dpar=dpar, nlpar=nlpar)
    options |= given(resp=resp, ndraws=ndraws, seed=seed, device=device, by=by or None, weights=weights)
    options |= given(transform=transform, allow_new_levels=allow_new_levels, prob=prob)
    _deliver(fit.predictions(_rows(fit, newdata, at), **options), None, csv, plot)


def effects(
    saved: Saved,
    variables: Annotated[
        list[str] | None,
        Argument(metavar="[COLUMN[=STEP|=A,B]...]", help="By default, each population-level predictor."),
    ] = None,
    of: Annotated[
        str, Option(metavar="NAME", help="comparisons, slopes, predictions, or the marginal `means`.")
    ] = "comparisons",
    comparison: Annotated[
        str | None, Option(metavar="NAME", help="difference, ratio, lnratio, lnor or lift.")
    ] = None,
    newdata: Annotated[
        Path | None, Option(metavar="NEW.csv", help="The rows to average over.", callback=or_standard_input)
    ] = None,
    at: At = None,
    by: By = None,
    weights: Weights = None,
    contrast: Annotated[
        str | None, Option(metavar="NAME", help="Compare the results: pairwise, trt.vs.ctrl, consec or eff.")
    ] = None,
    hypothesis: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Test the results, as in 'b1 > 0'. Repeatable.")
    ] = None,
    kind: Type = None,
    times: Times = None,
    transform: Transform = None,
    re_formula: Groups = None,
    allow_new_levels: NewLevels = False,
    dpar: Parameter = None,
    nlpar: Parameter = None,
    resp: Response = None,
    prob: Probability = 0.95,
    ndraws: Draws = None,
    seed: Seed = None,
    device: Device = None,
    csv: Csv = False,
    plot: Picture = None,
) -> None:
    """Compute average comparisons, slopes, predictions or marginal means from a saved fit."""
    _require_picture(plot)
    fit = _formula_fit(saved)
    options = given(type=kind, times=times and _numbers(times), re_formula=re_formula, dpar=dpar, nlpar=nlpar)
    options |= given(resp=resp, ndraws=ndraws, seed=seed, device=device, by=by or None, weights=weights)
    options |= given(comparison=comparison, transform=transform, allow_new_levels=allow_new_levels, prob=prob)
    settings = dict(_setting(fit, text) for text in variables or ())
    if one_of("--of", of, ("comparisons", "slopes", "predictions", "means"), st.DataError) == "means":
        if newdata:
            raise st.DataError("Marginal means have a grid of their own.", hint="Use `--at` for `--newdata`.")
        fixed = dict(_setting(fit, text) for text in at or ())
        result = fit.emmeans(list(settings), at=fixed | given(**settings), **options)
    else:
        chosen: Any = settings if given(**settings) else list(settings) or None
        result = getattr(fit, f"avg_{of}")(variables=chosen, newdata=_rows(fit, newdata, at), **options)
    _deliver(result.contrast(contrast) if contrast else result, hypothesis, csv, plot)


def loo(
    saved: Annotated[list[Path], Argument(metavar="FIT.nc...", help="One saved fit, or several to compare.")],
    moment_match: Annotated[
        bool, Option("--moment-match", help="Move the draws to suit each unreliable row.")
    ] = False,
    reloo: Annotated[bool, Option("--reloo", help="Fit again without each unreliable row.")] = False,
    csv: Csv = False,
) -> None:
    """Estimate how well saved fits predict rows that are left out, and compare them."""
    cures = {
        name: True for name, is_wanted in (("moment_match", moment_match), ("reloo", reloo)) if is_wanted
    }
    load: Any = _formula_fit if cures else st.load
    results = {str(path): load(path).loo(**cures) for path in saved}
    if len(results) > 1:
        _print_table(st.loo_compare(results).rename_axis("model").reset_index(), csv)
    elif csv:
        _print_table(results[str(saved[0])].estimates.rename_axis("quantity").reset_index(), csv)
    else:
        print(results[str(saved[0])])


def plot(
    saved: Saved,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.png", help="A PNG, PDF or SVG file.")],
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME...]", help="The variables, effects or smooths to show, or a kind of check."),
    ] = None,
    kind: Annotated[
        str, Option("--type", metavar="NAME", help=f"{', '.join(_OF_DRAWS + _OF_A_FORMULA)} or pareto_k.")
    ] = "trace",
    resp: Response = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="A check has a panel for each of its levels.")
    ] = None,
    transform: Transform = None,
) -> None:
    """Draw a picture of a saved fit."""
    _require_picture(output)
    one_of("--type", kind, [*_OF_DRAWS, *_OF_A_FORMULA, "pareto_k"], st.DataError)
    fit: Any = (_formula_fit if kind in _OF_A_FORMULA or resp else st.load)(saved)
    names, chosen = names or None, given(resp=resp)
    if (resp and kind in _OF_DRAWS) or len(names or ()) > {"check": 1, "pareto_k": 0}.get(
        kind, len(names or ())
    ):
        raise st.DataError(f"`--type {kind}` does not take {'`--resp`' if resp else 'so many names'}.")
    if (group and kind != "check") or (transform and kind not in _OF_DRAWS[2:]):
        raise st.DataError(
            f"`--type {kind}` does not take `--{'group' if group and kind != 'check' else 'transform'}`."
        )
    pictures = {
        "trace": lambda: fit.plot(names),
        "pairs": lambda: fit.pairs(names),
        "effects": lambda: fit.conditional_effects(names, **chosen).plot(),
        "smooths": lambda: fit.conditional_smooths(names, **chosen).plot(),
        "check": lambda: fit.pp_check(*names or (), group=group, **chosen),
        "pareto_k": lambda: fit.loo(**chosen).plot(),
    }
    _save(pictures[kind]() if kind in pictures else fit.mcmc_plot(names, kind, transform=transform), output)


def _formula_fit(path: Path) -> "FormulaFit":
    from stannite.postfit.fit import FormulaFit

    if not isinstance(fit := st.load(path), FormulaFit):
        raise st.DataError(
            f"This needs the fit of a formula, but {name_of(path)} holds that of a Stan program."
        )
    return fit


def _rows(fit: "FormulaFit", newdata: Path | None, at: list[str] | None) -> object:
    if newdata and at:
        raise st.DataError("`--at` makes its own rows, so it does not go with a table of new data.")
    return fit.datagrid(**dict(_setting(fit, text) for text in at)) if at else newdata


def _setting(fit: "FormulaFit", text: str) -> tuple[str, Any]:
    """`name`, `name=value` or `name=first,second`. A value is a level of that column, a number, or a word."""
    from stannite.postfit.effects.variables import Variables
    from stannite.tables.factors import label_of

    variables = Variables(fit._model, None)
    name, _, rest = (text, "", "") if text in variables.table else text.partition("=")
    has_levels = name in variables.table and variables.has_levels(name)
    levels = {label_of(level): level for level in variables.levels(name)} if has_levels else {}

    def value(word: str) -> Any:
        try:
            return levels.get(word, word) if levels else float(word)
        except ValueError:
            return word

    values = [value(word.strip()) for word in ([rest] if rest in levels else rest.split(","))]
    return name, None if not rest else values if values[1:] else values[0]


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise st.DataError(f"`--times` takes numbers with commas between them, not {text!r}.") from None


def _deliver(result: "Estimates", hypotheses: list[str] | None, csv: bool, picture: Path | None) -> None:
    _print_table(result.hypothesis(hypotheses).hypothesis if hypotheses else result.table, csv)
    if picture:
        _save(result.plot(), picture)


def _print_table(table: "pd.DataFrame", csv: bool) -> None:
    if csv:
        print(table.to_csv(index=False, lineterminator="\n"), end="")
    else:
        print(table.to_string(index=False, float_format="{:.4g}".format))


def _require_picture(path: Path | None) -> None:
    if path is None:
        return
    import matplotlib
    from matplotlib.backend_bases import FigureCanvasBase

    from stannite.results.files import require_writable

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise st.DataError(
            f"A picture's name must end in .png, .pdf, .svg or the like, unlike {str(path)!r}."
        )
    require_writable(path)
    matplotlib.use("agg")  # no window is wanted


def _save(figure: "Figure", path: Path) -> None:
    from stannite.results.files import replacing

    with replacing(path, synced=False) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
