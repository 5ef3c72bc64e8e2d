"""The user's own data and Stan text, and their places in a generated program."""

import numbers
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from stannite.formula.components import Component, Datum
from stannite.formula.stan.outputs import Output
from stannite.formula.stan.text import Code, declared_names, names_in
from stannite.support.errors import FormulaError
from stannite.support.wording import quoted

_BLOCKS: Final = (
    "data",
    "tdata",
    "parameters",
    "tparameters",
    "model",
    "genquant",
    "functions",
    "likelihood",
)
_REPORTED_BLOCKS: Final = ("parameters", "tparameters", "genquant")


@dataclass(frozen=True, slots=True, eq=False)
class StanVariable:
    """What `stanvar` returns. They join with `+`, as in brms, into a list."""

    value: Any
    name: str
    scode: str
    block: str
    position: str

    def __add__(self, other: "StanVariable | list[StanVariable]") -> "list[StanVariable]":
        return [self, *other] if isinstance(other, list) else [self, other]

    def __radd__(self, other: "list[StanVariable]") -> "list[StanVariable]":
        return [*other, self]


def stanvar(
    x: object = None,
    name: str | None = None,
    scode: str | None = None,
    *,
    block: str = "data",
    position: str = "start",
    pll_args: str | None = None,
) -> StanVariable:
    """Data `x` under a `name`, or Stan text `scode` for the "start" or the "end" of a block.

    The blocks are "data", "tdata", "parameters", "tparameters", "model", "likelihood", "genquant" and
    "functions". `scode` may declare `x`; otherwise its type follows its shape. `pll_args` is not needed.
    """
    if block not in _BLOCKS or position not in ("start", "end"):
        hint = f'The blocks are {quoted(_BLOCKS)}, and the positions "start" and "end".'
        raise FormulaError(f"There is no position {position!r} of a block {block!r}.", hint=hint)
    if block != "data":
        if x is not None or not isinstance(scode, str):
            raise FormulaError(f'For the block "{block}", `stanvar` takes Stan text as `scode`, and no `x`.')
        return StanVariable(None, name or "", textwrap.dedent(scode).strip(), block, position)
    if x is None or not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise FormulaError("For data, `stanvar` takes a value, and a `name` that Stan allows.")
    value = np.array(x)
    if value.dtype.kind not in "biuf":
        raise FormulaError(f"The value of `{name}` must be a number, or an array of them.")
    value = value.astype(np.int64) if value.dtype == np.bool_ else value
    if scode is None:
        scode = f"{_type_of(value)} {name};"
    if declared_names([scode]) != [name] or not re.search(rf"\b{name}\s*;", scode):
        raise FormulaError(f"`scode` must be one declaration of `{name}`, such as `real {name};`.")
    return StanVariable(
        value.item() if isinstance(x, numbers.Number) else value, name, scode, block, position
    )


def _type_of(value: np.ndarray) -> str:
    sizes, is_integer = ", ".join(map(str, value.shape)), value.dtype.kind != "f"
    if value.ndim == 0:
        return "int" if is_integer else "real"
    if value.ndim == 2 or (value.ndim == 1 and not is_integer):
        return f"{'matrix' if value.ndim == 2 else 'vector'}[{sizes}]"
    return f"array[{sizes}] {'int' if is_integer else 'real'}"


def as_stanvars(given: object) -> tuple[StanVariable, ...]:
    if isinstance(given, list | tuple):
        joined = tuple(one for item in given for one in as_stanvars(item))
        names = [one.name for one in joined if one.block == "data"]
        if repeated := [name for place, name in enumerate(names) if name in names[:place]]:
            raise FormulaError(f"Two of the `stanvars` are called `{repeated[0]}`.")
        return joined
    if not isinstance(given, StanVariable | None):
        raise FormulaError(f"`stanvars` takes what `stanvar` returns, not {type(given).__name__}.")
    return () if given is None else (given,)


class UserCode(Component):
    def __init__(self, variables: Sequence[StanVariable]) -> None:
        self._variables = variables
        self.functions = "\n".join(self.around("functions", []))
        # An array of the user's may run over the rows, and there is no telling.
        self.couples_rows = any(np.ndim(one.value) or one.block == "tdata" for one in variables)

    def _lines(self, block: str, position: str) -> list[str]:
        chosen = (one for one in self._variables if (one.block, one.position) == (block, position))
        return [line for one in chosen for line in one.scode.split("\n")]

    def around(self, block: str, lines: Sequence[str], last: Sequence[str] = ()) -> list[str]:
        """Our `lines` between the user's, and then our `last` ones."""
        return [*self._lines(block, "start"), *lines, *self._lines(block, "end"), *last]

    def data(self) -> Iterator[Datum]:
        for one in self._variables:
            if one.block == "data":
                bare = re.sub(r"//.*", "", one.scode)
                yield Datum(one.name, " ".join(re.split(rf"\b{one.name}\s*;", bare)[0].split()), one.value)

    def outputs(self) -> list[Output]:
        return [
            Output(name, "other")
            for block in _REPORTED_BLOCKS
            for name in declared_names(self.around(block, []))
        ]

    def is_named_in(self, lines: Sequence[str]) -> bool:
        """Whether some text reads the user's data."""
        own = {*(datum.name for datum in self.data()), *declared_names(self.around("tdata", []))}
        return not own.isdisjoint(names_in(lines))

    def prediction_code(self) -> Code:
        return Code(transformed_data=self.around("tdata", []))
