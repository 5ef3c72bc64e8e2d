"""Puts the change of variables into a model's program, whose other text stays as it is."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NamedTuple

from stannite.formula.codegen.stancode import ModelText
from stannite.formula.reparameterization.structure import Parameter, Structure, structure_of
from stannite.formula.reparameterization.text import FACTOR_FUNCTION, Text
from stannite.formula.stan.fragments import Fragment, required
from stannite.formula.stan.text import declared_names, names_in
from stannite.formula.syntax.rows import StanData
from stannite.formula.terms.predictors import computed_for

_DECLARATION: Final = re.compile(r"(\S.*?) (\w+)( = [^;]*)?;(?:  //.*)?")


class Reparameterized(NamedTuple):
    """`neutral` are the further data of `stancode` with which the effects are the plain program's."""

    structure: Structure
    stancode: str
    neutral: Mapping[str, Any]


def reparameterized(plain: ModelText, standata: StanData) -> Reparameterized | None:
    """None if no term can be changed."""
    trained, code, user = plain.trained, plain.code, plain.trained.user_code
    # A bound or an offset may read a parameter, which must then stay one.
    types = {name: stan_type for name, stan_type, _ in _declarations(code.parameters)}
    for name in names_in(user.around("parameters", list(types.values()))):
        types.pop(name, None)
    defined = {name: line for name, _, line in _declarations(code.transformed_parameters) if " = " in line}
    late = set(declared_names(user.around("tparameters", code.transformed_parameters))) - defined.keys()
    shifts, scales = [], []
    for name, shape, size, addresses, _ in plain.declared:
        if name in types and shape in ("real", "vector"):
            count = int(size) if size.isdigit() else standata.get(size, len(addresses))
            if "<lower=0>" in types[name]:
                scales.append(Parameter(name, types[name], count, size))
            elif "<" not in types[name]:
                is_ordered = types[name].startswith("ordered")
                shifts.append(Parameter(name, types[name], *((1, "1") if is_ordered else (count, size))))
    latents = [
        one for component in trained.components for one in component.latents() if one.variable in types
    ]
    late |= {one.variable for one in latents} | {one.variable for one in shifts}

    def computing(predictor: str) -> list[str]:
        fragments = computed_for([predictor], trained.predictors, "fit", ()).values()
        return [line for fragment in fragments for line in fragment.lines]

    # Unknown responses come last, so nothing else that is computed before the likelihood may read them.
    located = [(one, one.location) for one in latents if one.location]
    unknowns = {name for one, (_, _, readers) in located for name in (one.variable, *declared_names(readers))}
    others = _without(code.transformed_parameters, [location.readers for _, location in located])
    before = [
        *user.around("tparameters", others),
        *(line for _, at in located for line in computing(at.predictor)),
    ]
    if not unknowns.isdisjoint(names_in(before)):
        latents = [one for one in latents if not one.location]

    def definitions(spreads: Sequence[str]) -> list[str]:
        needed = required(
            names_in(spreads), defined, lambda line: Fragment.of(declared_names([line])[0], [line])
        )
        return [defined[name] for name in needed]

    def read_by(spread: str) -> Collection[str]:
        return names_in([spread, *definitions([spread])])

    structure = structure_of(
        [one for one in latents if late.isdisjoint(read_by(one.spread))], shifts, scales, read_by
    )
    if not structure.terms:
        return None
    text = Text(structure, types, computing)
    changed = {one.variable for one in structure.parts}
    early = definitions([term.latent.spread for term in structure.terms])
    own_lines = [*text.scale_lines, *text.code.parameters, *text.code.transformed_parameters]
    moved = [term.latent.location.readers for term in structure.large if term.latent.location]
    own_names = {*declared_names(own_lines), *(datum.name for datum in text.data), FACTOR_FUNCTION} - changed
    if not own_names.isdisjoint(declared_names(plain.written().text.split("\n"), depth=1)):
        return None
    rest = replace(
        code,
        parameters=[line for line in code.parameters if changed.isdisjoint(declared_names([line]))],
        transformed_parameters=[
            *_without(code.transformed_parameters, [*moved, *zip(early)]),
            *text.last_lines,
        ],
    )
    first = [*text.scale_lines, *early, *text.code.transformed_parameters]
    whole = replace(plain, code=rest + replace(text.code, transformed_parameters=[]))
    neutral = {datum.name: datum.value for datum in text.data}
    return Reparameterized(structure, whole.written(first, text.data).text, neutral)


def _without(lines: Sequence[str], runs: Sequence[Sequence[str]]) -> list[str]:
    rest = list(lines)
    for run in filter(None, runs):
        start = rest.index(run[0])
        del rest[start : start + len(run)]
    return rest


def _declarations(lines: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """The name, the type and the line of each variable that has a line to itself."""
    for line in lines:
        if (found := _DECLARATION.fullmatch(line)) and declared_names([line]) == [found[2]]:
            yield found[2], found[1], line
