"""A small Stan program that turns one posterior draw into predictions for given rows."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Final, get_args

import numpy as np
from numpy.typing import NDArray

from stannite.formula.codegen.assembly import Response, TrainedModel
from stannite.formula.codegen.conditioning import (
    RowsOf,
    data_of_choice,
    integrating,
    on_rows,
    own_rows,
    redrawing,
    with_known_rows,
)
from stannite.formula.codegen.requests import Request, check_choice, chosen_responses, row_reader
from stannite.formula.codegen.stancode import (
    data_named_in,
    function_lines,
    in_use_first,
    offered_data,
    value_of,
)
from stannite.formula.codegen.tangents import as_real, data_tangent, drawn_tangents, tangent_name
from stannite.formula.components import Datum, Drawn, PredictionKind
from stannite.formula.families.likelihood import Likelihood
from stannite.formula.families.records import Predicted
from stannite.formula.stan.fragments import Fragment
from stannite.formula.stan.text import Code, block, join_blocks, names_in
from stannite.formula.syntax.deferred import DrawnValues
from stannite.formula.syntax.expressions import parse, show
from stannite.formula.syntax.rows import DrawBlock, NewLevels, Rows, StanData, fingerprint
from stannite.formula.terms.groups.effects import GroupEffects, with_chosen_groups
from stannite.formula.terms.predictors import Predictor, computed_for
from stannite.formula.terms.smooths import Smooth
from stannite.support.errors import FormulaError, Source

_SOME_ROWS: Final = "first_row:last_row"


@dataclass(frozen=True, slots=True)
class ProgramParts:
    """The lines of each block. `body` fills `prediction`, which has the type `result_type`.

    Where rows share their predictors but not their outcomes, `body_for_some` fills `first_row` to `last_row` alone.
    """

    functions: Sequence[str]
    data: Sequence[str]
    transformed_data: Sequence[str]
    parameters: Sequence[str]
    result_type: str
    body: Sequence[str]
    body_for_some: Sequence[str] | None


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    """A program whose parameters are posterior quantities, all unconstrained.

    Its one generated quantity, `prediction`, has a row for each of `N` rows. It is a matrix if there are
    `labels`, the categories or responses of its columns. Run it on any blocks of draws, and if
    `splits_rows`, on any blocks of rows. It reads the fit's Stan variables in `needs`, but can do without
    those that are `optional`.

    `level_indexes` maps the data that index group levels or latent values to the count of those, and to the
    parameters whose first axis runs over them. `fingerprint` tells its rows from those of other predictions,
    unless it `shares_noise` with the other sides of a comparison.
    A slope has `tangents`, which pair the inputs that move with those that hold their rates. Its result is then the
    derivative of what the text computes.
    """

    variable: ClassVar[str] = "prediction"

    parts: ProgramParts
    row_count: int
    labels: tuple[str, ...] | None
    splits_rows: bool
    needs: tuple[str, ...]
    optional: frozenset[str]
    level_indexes: Mapping[str, tuple[str, tuple[str, ...]]]
    fingerprint: int
    shares_noise: bool
    tangents: tuple[tuple[str, str], ...] | None
    _data: StanData = field(repr=False)
    _by_row: Collection[str] = field(repr=False)
    _row_counts: Collection[str] = field(repr=False)
    _drawn: Sequence[tuple[Drawn, Rows]] = field(repr=False)

    @property
    def stancode(self) -> str:
        return self._program(self.parts.body, ())

    @property
    def stancode_for_some(self) -> str | None:
        body = self.parts.body_for_some
        return None if body is None else self._program(body, ["int first_row;", "int last_row;"])

    @property
    def stancode_for_sums(self) -> str:
        """It adds each row, times its `sum_weight`, to the one of `sum_count` sums that `sum_of` names."""
        rows = re.split(r"[\[,\]]", self.parts.result_type)[1]
        kind, size, each = "vector", "sum_count", ""
        if self.labels:
            kind, size, each = "matrix", f"sum_count, {len(self.labels)}", ", k"
        adding = [f"sums[sum_of[n]{each}] += sum_weight[n] * {self.variable}[n{each}];"]
        adding = block(f"for (k in 1:{len(self.labels)})", adding) if self.labels else adding
        body = [f"{self.parts.result_type} {self.variable};", *self.parts.body]
        data = ["int sum_count;", f"array[{rows}] int sum_of;", f"vector[{rows}] sum_weight;"]
        result = f"{kind}[{size}] sums = rep_{kind}(0, {size});"
        return self._program(body + block(f"for (n in 1:{rows})", adding), data, result)

    def _program(self, body: Sequence[str], further_data: Sequence[str], result: str = "") -> str:
        parts = self.parts
        return join_blocks(
            block("functions", parts.functions),
            block("data", [*parts.data, *further_data]),
            block("transformed data", parts.transformed_data),
            block("parameters", parts.parameters),
            block(
                "generated quantities", [result or f"{parts.result_type} {self.variable};", *block("", body)]
            ),
        )

    def data(self, rows: slice | NDArray[np.intp] = slice(None)) -> StanData:
        """The program's data for a block of rows."""
        count = len(range(self.row_count)[rows] if isinstance(rows, slice) else rows)
        data = {name: value[rows] if name in self._by_row else value for name, value in self._data.items()}
        return data | dict.fromkeys(self._row_counts, count)

    @property
    def row_data(self) -> list[NDArray[Any]]:
        """If it `splits_rows`, all that tells one row from another."""
        return [np.asarray(self._data[name]) for name in self._by_row]

    def of_rows(self, rows: NDArray[np.intp]) -> "Prediction":
        """The same for some of its rows, in increasing order. Those that they depend on are still computed."""
        if len(rows) == self.row_count:
            return self
        if self.splits_rows:
            return replace(self, row_count=len(rows), _data=self.data(rows))
        parts, result = self.parts, self.variable

        def shown(lines: Sequence[str]) -> list[str]:
            body = (re.sub(rf"\b{result}\b", "all_rows", line) for line in lines)
            narrowed = (line.replace(_SOME_ROWS, f"Jshown[{_SOME_ROWS}]") for line in body)
            return [f"{parts.result_type} all_rows;", *narrowed, f"{result} = all_rows[Jshown];"]

        parts = replace(
            parts,
            data=[*parts.data, "int<lower=1> Nshown;", "array[Nshown] int<lower=1> Jshown;"],
            result_type=_result_type("Nshown", self.labels or ()),
            body=shown(parts.body),
            body_for_some=parts.body_for_some and shown(parts.body_for_some),
        )
        data = self.data() | {"Nshown": len(rows), "Jshown": rows + 1}
        return replace(self, parts=parts, row_count=len(rows), _data=data, _by_row=(), _row_counts=())

    def parameters(
        self, draws: Mapping[str, NDArray[Any]], rng: np.random.Generator, ids: NDArray[np.intp] | None = None
    ) -> dict[str, DrawnValues]:
        """The program's parameters, from the fit's Stan variables; both as `(draws, *dims)`.

        The effects of new levels are drawn here. So call this once for a block of draws, and use the
        result for every block of rows. `ids` are the places of the draws among the fit's.
        """
        ids = np.arange(max(map(len, draws.values()), default=0)) if ids is None else ids
        seed = int(rng.integers(2**63))
        given = DrawBlock(draws, ids, seed, np.random.default_rng(fingerprint(seed, self.fingerprint, ids)))
        return {
            drawn.name: draws[drawn.name] if drawn.value is None else drawn.value(rows, given)
            for drawn, rows in self._drawn
        }


def chosen_predictors(trained: TrainedModel, request: Request) -> Sequence[Predictor]:
    predictors = with_chosen_groups(trained.predictors, request.re_formula)
    return predictors if request.incl_autocor else list(map(_without_autocorrelation, predictors))


def plan_prediction(trained: TrainedModel, request: Request) -> Prediction:
    check_choice("The kind of prediction", request.kind, get_args(PredictionKind))
    check_choice("`sample_new_levels`", request.sample_new_levels, get_args(NewLevels))
    responses = chosen_responses(trained, request.resp)
    predictors = chosen_predictors(trained, request)
    if request.smooth is not None:
        predictors = _with_only_smooth(predictors, responses, request)
    given_rows, scoring = row_reader(trained, request), request.scoring
    rows_of = with_known_rows(given_rows, responses, predictors)
    own = (
        own_rows(trained, responses, predictors, given_rows(responses[0]))
        if scoring and scoring.integrates
        else None
    )
    integrated = own.integrated if own else None
    predictors = on_rows(predictors, trained, rows_of, integrated)
    reduced = [replace(one, likelihood=_reduced(one, predictors, rows_of(one), request)) for one in responses]
    text = _jointly(trained, responses, request) or _joined(reduced, request)
    if request.slope and request.slope.of_logarithm:
        text = replace(text, lines=[*text.lines, f"{Prediction.variable} = log(abs({Prediction.variable}));"])
    computed = computed_for(text.lines, predictors, request.kind, text.on_link_scale)
    _refuse_two_scales(computed, text.on_link_scale, request)
    predicting = [line for fragment in computed.values() for line in fragment.lines]
    count, body = responses[0].scope.rows, [*predicting, *text.lines]
    if integrated:
        body = (
            integrating(body, count, Prediction.variable)
            if request.kind == "log_lik"
            else redrawing(body, count)
        )
    in_use = dict.fromkeys(
        [
            *(term for predictor in computed for term in predictor.terms),
            *(one.likelihood for one in responses),
        ]
    )
    code = sum((component.prediction_code() for component in in_use), Code())
    code.functions += (text for one in trained.responses for text in one.likelihood.functions_for(body))
    if trained.user_code.is_named_in(body):
        in_use[trained.user_code] = None
        code = trained.user_code.prediction_code() + code
    names = names_in(body)
    drawn: dict[str, tuple[Drawn, Rows]] = {}
    for component, response in in_use_first(trained, responses):
        for one in component.draws():
            if one.name in names:
                drawn.setdefault(one.name, (one, rows_of(response)))
    drawn |= {one.name: (one, rows_of(responses[0])) for one in (integrated.draws if integrated else ())}
    moving = list(drawn_tangents(drawn.values(), request.slope.direction)) if request.slope else []
    drawn |= {one.name: (one, rows) for one, rows in moving}
    parameters = [line for one, _ in drawn.values() for line in one.fragment.lines]
    offered = offered_data(trained, responses) | data_of_choice(reduced, predictors)
    if request.curve:
        offered |= {
            one.name: (one, responses[0]) for one in responses[0].likelihood.data_of_curve(request.curve)
        }
    used = data_named_in([count, *code.transformed_data, *parameters, *body], offered)
    used = _with_tangents(used, rows_of, request, code)
    inputs = [*(datum.name for datum, _ in used), *drawn]
    tangents = tuple((name, tangent_name(name)) for name in inputs if tangent_name(name) in inputs)
    row_counts = {response.scope.rows for response in trained.responses} & {datum.name for datum, _ in used}
    renamed = [] if count == "N" or "N" in row_counts else [f"int N = {count};"]
    held = {one.scope.name(name): value for one in responses for name, value in request.held.items()}
    data: StanData = {
        datum.name: np.full(rows_of(response).count, held[datum.name])
        if datum.name in held
        else value_of(datum, rows_of(response))
        for datum, response in used
    }
    group_terms = [
        term for term in in_use if isinstance(term, GroupEffects) and term.block.drawn.name in drawn
    ]
    new_levels = (
        label
        for term in group_terms
        for label in term.block.grouping.in_use(drawn[term.block.drawn.name][1]).new_labels
    )
    are_outcomes_apart = not integrated
    # The sides of a comparison must draw the same latent values, though not the same responses.
    shares_noise = bool(request.compared) and request.kind != "predict"
    own_data = () if shares_noise else data.values()
    prediction = Prediction(
        parts=ProgramParts(
            functions=list(function_lines([trained.user_code.functions, *code.functions])),
            data=[line for datum, _ in used for line in datum.fragment.lines],
            transformed_data=[*renamed, *code.transformed_data],
            parameters=parameters,
            result_type=_result_type(count, text.columns),
            body=body,
            body_for_some=predicting + _for_some_rows(text.lines, count) if are_outcomes_apart else None,
        ),
        row_count=rows_of(responses[0]).count,
        labels=text.columns or None,
        splits_rows=len(row_counts) == 1 and not any(component.couples_rows for component in in_use),
        optional=frozenset(name for one, _ in drawn.values() for name in one.optional),
        needs=tuple(dict.fromkeys(name for one, _ in drawn.values() for name in one.reads or [one.name])),
        level_indexes=_level_indexes(group_terms, names)
        | _unit_indexes([one for one, _ in drawn.values()], [one for one, _ in used]),
        fingerprint=fingerprint(*(one.name for one in responses), *own_data, ascii(list(new_levels))),
        shares_noise=shares_noise,
        tangents=tangents if request.slope else None,
        _data=data,
        _by_row={datum.name for datum, response in used if datum.by_row and response.scope.rows == count},
        _row_counts=[count],
        _drawn=list(drawn.values()),
    )
    return prediction.of_rows(scoring.rows if scoring else np.arange(given_rows(responses[0]).count))


def _with_tangents(
    used: Sequence[tuple[Datum, Response]], rows_of: RowsOf, request: Request, code: Code
) -> list[tuple[Datum, Response]]:
    found = []
    for datum, response in used:
        if request.slope and (rates := data_tangent(datum, rows_of(response), request.slope.direction)):
            if datum.name in names_in(code.transformed_data):
                message = f"A slope cannot pass through `transformed data`, which reads `{datum.name}`."
                raise FormulaError(message, hint="Use `comparisons`.")
            found += [(as_real(datum), response), (rates, response)]
        else:
            found.append((datum, response))
    return found


def _reduced(response: Response, predictors: Sequence[Predictor], rows: Rows, request: Request) -> Likelihood:
    joint, scoring = response.likelihood.joint if request.incl_autocor else None, request.scoring
    unit = scoring.rows if scoring and scoring.together else None
    return response.likelihood.reduced(predictors, joint and joint.on(rows, request.kind, unit))


def _refuse_two_scales(
    computed: Mapping[Predictor, Fragment], on_link_scale: Collection[str], request: Request
) -> None:
    """A program holds each parameter once, and another response's formula reads it after its inverse link."""
    for one in computed if request.kind == "linpred" else ():
        if one.scope.variable in on_link_scale and one.plan.link.name != "identity":
            others = (fragment for other, fragment in computed.items() if other.scope.resp != one.scope.resp)
            if any(one.scope.variable in fragment.uses for fragment in others):
                message = (
                    f"Another formula reads `{one.scope.resp}`, so their linear predictors need a call each."
                )
                raise FormulaError(message, hint="Choose one response with `resp=`.")


def _for_some_rows(lines: Sequence[str], count: str) -> list[str]:
    every_row = f"for (n in 1:{count}) "
    return [
        f"for (n in {_SOME_ROWS}) {line.removeprefix(every_row)}" if line.startswith(every_row) else line
        for line in lines
    ]


def _without_autocorrelation(predictor: Predictor) -> Predictor:
    terms = (term.stand_in() if term.is_autocorrelation else term for term in predictor.terms)
    return replace(predictor, terms=tuple(terms))


def _with_only_smooth(
    predictors: Sequence[Predictor], responses: Sequence[Response], request: Request
) -> list[Predictor]:
    if len(responses) > 1:
        raise FormulaError("A smooth belongs to one response.", hint="Choose it with `resp=`.")
    scope = replace(responses[0].scope, dpar=request.dpar or "", nlpar=request.nlpar or "")
    terms = (term for one in predictors if one.scope == scope for term in one.terms)
    smooths = {term.text: term for term in terms if isinstance(term, Smooth)}
    if not smooths:
        hint = "Say whose it is with `dpar=` or `nlpar=`."
        raise FormulaError(f"`{scope.nlpar or scope.dpar}` has no smooth term.", hint=hint)
    check_choice("`smooth`", text := show(parse(Source("smooth", str(request.smooth)))), list(smooths))
    return [replace(one, terms=(smooths[text],)) if one.scope == scope else one for one in predictors]


def _level_indexes(
    terms: Sequence[GroupEffects], names: Collection[str]
) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Not for `mm`, whose several indexes share their levels."""
    terms = [term for term in terms if term.block.grouping.index_name(term.scope) in names]
    return {
        term.block.grouping.index_name(term.scope): (
            term.block.grouping.count_name,
            tuple(
                dict.fromkeys(
                    one.block.drawn.name
                    for one in terms
                    if one.block.grouping is term.block.grouping and one.block.drawn.name in names
                )
            ),
        )
        for term in terms
    }


def _unit_indexes(drawn: Sequence[Drawn], data: Sequence[Datum]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Not where other data have an element for each latent value too."""
    found: dict[str, tuple[str, tuple[str, ...]]] = {}
    is_by_row = {one.name: one.by_row for one in data}
    for count, *indexes in dict.fromkeys(one.indexed_by for one in drawn if one.indexed_by):
        sized = {one.name for one in data if count in names_in([one.stan_type])}
        if sized <= set(indexes) and all(map(is_by_row.get, indexes)):
            names = tuple(one.name for one in drawn if one.indexed_by[:1] == (count,))
            found |= dict.fromkeys(indexes, (count, names))
    return found


def _result_type(count: str, columns: Sequence[str]) -> str:
    return f"matrix[{count}, {len(columns)}]" if columns else f"vector[{count}]"


def _jointly(trained: TrainedModel, responses: Sequence[Response], request: Request) -> Predicted | None:
    """What differs when the residuals are correlated."""
    if trained.rescor is None:
        return None
    result, labels = Prediction.variable, tuple(one.name for one in responses) if len(responses) > 1 else ()
    if request.dpar == "nu" and trained.rescor.is_student and request.kind in ("linpred", "epred"):
        return Predicted([f"{result} = rep_vector(nu, N);"])
    if request.kind in ("linpred", "epred") or request.dpar or request.nlpar:
        return None
    lines = trained.rescor.predicted(request.kind, [one.likelihood for one in responses], result)
    return Predicted(lines, labels if request.kind == "predict" else ())


def _joined(responses: Sequence[Response], request: Request) -> Predicted:
    """Log likelihoods add up over responses, and other predictions stand side by side."""
    result, count = Prediction.variable, responses[0].scope.rows
    if len(responses) == 1:
        return _for_response(responses[0], request, result)
    lines: list[str] = []
    columns: list[str] = []
    on_link_scale: list[str] = []
    for response in responses:
        name = response.scope.name(result)
        text = _for_response(response, request, name)
        lines += [f"{_result_type(count, text.columns)} {name};", *text.lines]
        on_link_scale += text.on_link_scale
        first = len(columns) + 1
        columns += text.columns or [response.name]
        if request.kind != "log_lik":
            lines.append(f"{result}[:, {f'{first}:{len(columns)}' if text.columns else first}] = {name};")
    if request.kind != "log_lik":
        return Predicted(lines, tuple(columns), on_link_scale)
    return Predicted(
        [*lines, *block(f"for (n in 1:{count})", [_total(responses, result)])], (), on_link_scale
    )


def _total(responses: Sequence[Response], result: str) -> str:
    """Over the responses that the row `n` has, and NaN if it has none."""
    lacks = {
        one: f"is_nan({one.scope.name('Y')}[n])" for one in responses if "mi" in one.likelihood.left.additions
    }
    each = {one: f"{one.scope.name(result)}[n]" for one in responses}
    total = " + ".join(f"({lacks[one]} ? 0 : {text})" if one in lacks else text for one, text in each.items())
    if len(lacks) == len(responses):
        total = f"{' && '.join(lacks.values())} ? not_a_number() : {total}"
    return f"{result}[n] = {total};"


def _for_response(response: Response, request: Request, result: str) -> Predicted:
    """With `on_link_scale` as Stan variables."""
    likelihood, scope = response.likelihood, response.scope
    before_link = request.kind == "linpred" and not request.transform

    def on_variables(text: Predicted, dpars: Collection[str]) -> Predicted:
        return replace(text, on_link_scale=[scope.of(dpar).variable for dpar in dpars])

    if request.incl_thres:
        if not before_link or request.dpar or request.nlpar:
            raise FormulaError(
                "`incl_thres` is for linear predictors, without `transform`, `dpar` or `nlpar`."
            )
        return likelihood.threshold_gaps(result)
    if request.curve:
        return on_variables(text := likelihood.curve(request.curve, result), text.on_link_scale)
    if request.by_category:
        return on_variables(text := likelihood.drawn_categories(result), text.on_link_scale)
    if request.uncensored:
        return on_variables(text := likelihood.uncensored(result), text.on_link_scale)
    if request.dpar is None and request.nlpar is None:
        text = likelihood.predicted(request.kind, result)
        return on_variables(text, likelihood.plans if before_link else text.on_link_scale)
    if request.kind not in ("linpred", "epred") or (request.dpar and request.nlpar):
        raise FormulaError("One of `dpar` and `nlpar` may be given, for linear predictors and means alone.")
    by_name = dict(likelihood.predictors)
    if request.nlpar is not None:
        by_name = {one.scope.nlpar: one for one in response.predictors if one.scope.nlpar}
        check_choice("`nlpar`", request.nlpar, list(by_name))
    else:
        check_choice("`dpar`", request.dpar, list(dict.fromkeys([*by_name, *likelihood.dpars])))
    name = request.nlpar or request.dpar or ""
    if request.dpar and (own := likelihood.predicted_dpar(name, before_link, result)):
        return on_variables(own, own.on_link_scale)
    if name not in by_name:
        return Predicted([f"{result} = rep_vector({scope.of(name).variable}, {scope.rows});"])
    variable = by_name[name].scope.variable
    return Predicted([f"{result} = {variable};"], on_link_scale=[variable] * before_link)
