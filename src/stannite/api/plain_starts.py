"""Turns starting values for a formula's plain program into those for its reparameterized one."""

from collections.abc import Collection, Mapping
from functools import partial
from numbers import Real
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.api.pilot import parameter_places, values_at
from stannite.compiler import interface
from stannite.formula.reparameterization.structure import Structure, Term
from stannite.formula.reparameterization.text import named
from stannite.formula.reparameterization.tuning import raw_scale
from stannite.inference import Settings
from stannite.language import tree
from stannite.runs.starts import Derived, Guess, Inits, first_tries, inits_by_chain
from stannite.runtime import transforms
from stannite.runtime.model import BoundModel
from stannite.runtime.transforms import Leaves
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

_LARGEST_MISS: Final = 1e-6  # of a standardized effect


def converted(inits: Inits, structure: Structure, plain: tree.Program, *, is_neutral: bool = False) -> Inits:
    """With tuned numbers the scales start around the pilot's point, so only neutral ones need a guess of them."""
    if isinstance(inits, Guess):
        scales = {named("raw", one): one.variable for one in structure.scales if is_neutral}
        shifts = {named("raw", one): one.variable for one in structure.shifts}
        return Guess(partial(_guessed, inits, shifts | scales, scales.keys()))
    return (
        inits
        if inits is None or isinstance(inits, Real)
        else Derived(partial(_given, inits, structure, plain))
    )


def _guessed(
    guess: Guess,
    plain_names: Mapping[str, str],
    scales: Collection[str],
    rng: np.random.Generator,
    shapes: Mapping[str, tuple[int, ...]],
    damping: float,
) -> Leaves:
    """A coefficient's guess serves as well for its sum with the terms that it absorbs."""
    values = guess.draw(rng, {plain_names.get(name, name): shape for name, shape in shapes.items()}, damping)
    found = {name: values[plain] for name in shapes if (plain := plain_names.get(name, name)) in values}
    return {name: raw_scale(value) if name in scales else value for name, value in found.items()}


def _given(
    inits: Inits, structure: Structure, plain: tree.Program, model: BoundModel, settings: Settings
) -> list[Leaves]:
    # A checkpoint of an earlier release goes on with its own program.
    if named("raw", structure.terms[0]) not in parameter_places(model):
        return inits_by_chain(inits, model, settings)
    starts = zip(inits_by_chain(inits, model, settings, plain), first_tries(model, settings), strict=True)
    return [_solved(given, structure, model, random) for given, random in starts]


def _solved(given: Leaves, structure: Structure, model: BoundModel, random: Floats) -> Leaves:
    """The parameters that give those values, if the others are where the chain first tries them."""
    places, shapes = parameter_places(model), {column.field.name: column.shape for column in model.columns}
    names = [part.variable for part in structure.parts]
    kept = {name: value for name, value in given.items() if name not in names}
    point = transforms.unconstrain_leaves(model, kept, random)
    for part in structure.parts:
        if (value := given.get(name := part.variable)) is None:
            continue
        if value.shape != shapes[name]:
            raise DataError(f"`{name}` has the shape {shapes[name]}, but its value has {value.shape}.")
        own = places[raw := named("raw", part)]
        if isinstance(part, Term):
            point[own] = _effects(part, value, model, point, own)
        elif part in structure.shifts and not part.is_ordered:
            point[own] = _inverse(name, value.ravel(), len(own), model, point, own)
        elif part in structure.shifts:
            now = values_at(model, point[np.newaxis], [name, raw])
            point = transforms.unconstrain_leaves(model, {raw: now[raw][0] + value - now[name][0]}, point)
        else:
            if not (value > 0).all():
                raise DataError(f"A parameter's value is not valid: `{name}` must be positive.")
            numbers = (
                model.arrays[interface.DATA.format(named(stem, part))]
                for stem in ("unit", "rate", "center", "gain")
            )
            point[own] = raw_scale(value, *numbers)
    raws = [named("raw", part) for part in structure.parts if part.variable in given]
    return kept | {name: each[0] for name, each in values_at(model, point[np.newaxis], raws).items()}


def _effects(term: Term, value: Floats, model: BoundModel, point: Floats, own: NDArray[np.intp]) -> Floats:
    latent, location, spread = term.latent, named("location", term), named("spread", term)
    found = values_at(model, point[np.newaxis], [location, spread])
    if latent.is_scaled:
        value = (value - (found[location][0] if latent.location else 0)) / found[spread][0]
    wanted = (value.T if latent.is_transposed else value).ravel("F")
    if latent.prior:
        return _inverse_by_iteration(named("standard", term), wanted, model, point, own)
    return _inverse(
        named("standard", term), wanted, latent.size if term.is_small else latent.width, model, point, own
    )


def _inverse_by_iteration(
    name: str, wanted: Floats, model: BoundModel, point: Floats, own: NDArray[np.intp]
) -> Floats:
    """For a long vector that is linear in the parameters at `own`, each of whose elements may read any of them."""
    from scipy.sparse.linalg import LinearOperator, gmres

    def value(raw: Floats) -> Floats:
        moved = point.copy()
        moved[own] = raw
        return np.asarray(values_at(model, moved[np.newaxis], [name])[name][0])

    offset = value(np.zeros(len(own)))
    slopes = LinearOperator((len(own), len(own)), lambda raw: value(raw) - offset, dtype=float)
    raw, _ = gmres(slopes, wanted - offset, rtol=1e-12, restart=200, maxiter=3)
    if not np.allclose(value(raw), wanted, rtol=0, atol=_LARGEST_MISS):
        raise DataError(
            "The chains cannot start at the given values of a spatial term.", hint="Leave them out of `init`."
        )
    return np.asarray(raw)


def _inverse(
    name: str, wanted: Floats, width: int, model: BoundModel, point: Floats, own: NDArray[np.intp]
) -> Floats:
    """For a table that is linear in the parameters at `own`, each of whose rows reads `width` of them."""
    points = np.tile(point, (width + 1, 1))
    points[:, own] = np.repeat(np.eye(width + 1, width), len(own) // width, axis=1)
    found = np.array([each.ravel("F") for each in values_at(model, points, [name])[name]])
    slopes = (found[:-1] - found[-1]).reshape(width, width, -1).T
    return np.linalg.solve(slopes, (wanted - found[-1]).reshape(width, -1).T[..., None]).ravel("F")
