"""The arrays that a generated program reads, computed from a table and checked on the way."""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.formula.design import design_matrix, encoded_values
from stannite.formula.evaluation import Evaluator
from stannite.formula.factors import quoted
from stannite.formula.families import ADDITION_SUPPORT, BINARY, Support
from stannite.formula.spec import ModelSpec
from stannite.formula.syntax import Expr, show

StanData = dict[str, Any]

_LARGEST_STAN_INT: Final = 2**31 - 1


def predictor_data(spec: ModelSpec, evaluator: Evaluator) -> StanData:
    data: StanData = {"N": evaluator.table.row_count}
    for predictor in spec.predictors:
        if predictor.design.terms:
            data[f"K{predictor.suffix}"] = len(predictor.design.column_names)
            data[f"X{predictor.suffix}"] = design_matrix(predictor.design, evaluator)
        if predictor.offsets:
            data[f"offsets{predictor.suffix}"] = sum(map(evaluator.numeric_variable, predictor.offsets))
        for block, part in spec.group_effects(predictor):
            if part.design.is_indicator:
                data[block.data_name(part)] = encoded_values(part.design.terms[0][0], evaluator) + 1
            elif part.design.terms:
                slopes = design_matrix(part.design, evaluator)
                data[block.data_name(part)] = slopes[:, 0] if slopes.shape[1] == 1 else slopes
    return data


def addition_data(spec: ModelSpec, evaluator: Evaluator) -> StanData:
    return {
        name: _within(ADDITION_SUPPORT[name], expr, evaluator, role=f"As `{name}`")
        for name, expr in spec.additions.items()
    }


def response_data(spec: ModelSpec, evaluator: Evaluator) -> StanData:
    data = addition_data(spec, evaluator)
    if spec.family.support is BINARY:
        return {"Y": _binary(spec.response, evaluator)} | data
    role = f"As the response of the {spec.family.name} family"
    response = _within(spec.family.support, spec.response, evaluator, role)
    if "trials" in data and (excess := response > data["trials"]).any():
        rows = evaluator.table.describe_rows(excess)
        message = f"`{show(spec.response)}` exceeds the number of trials in {rows}."
        raise DataError(message, spec.response.span)
    return {"Y": response} | data


def _within(support: Support, expr: Expr, evaluator: Evaluator, role: str) -> NDArray[Any]:
    values = evaluator.numeric_variable(expr)
    faulty = (values < support.lower) | (values > support.upper)
    if support.excludes_bounds:
        faulty |= (values == support.lower) | (values == support.upper)
    if support.integer:
        # A count that was computed, such as a share times a total, may be off by rounding.
        faulty |= (np.abs(values - np.rint(values)) > 1e-8) | (values > _LARGEST_STAN_INT)
    if faulty.any():
        raise DataError(
            f"{role}, `{show(expr)}` must be {support.description}, "
            f"but it is {values[np.argmax(faulty)]:.15g} in {evaluator.table.describe_rows(faulty)}.",
            expr.span,
        )
    # A copy, so that later changes to the user's table do not reach the model.
    return np.rint(values).astype(np.int32) if support.integer else values.copy()


def _binary(expr: Expr, evaluator: Evaluator) -> NDArray[np.int32]:
    """The second of two values is the success."""
    factor = evaluator.factor(expr)
    if len(factor.levels) == 2:
        return factor.codes.copy()
    if factor.levels in (("0",), ("1",)):
        return np.full(len(factor.codes), int(factor.levels[0]), dtype=np.int32)
    raise DataError(
        f"The response `{show(expr)}` must take two values, but it takes {quoted(factor.levels, 5)}.",
        expr.span,
        "Code it as 0 and 1. Successes out of several trials need the binomial family.",
    )
