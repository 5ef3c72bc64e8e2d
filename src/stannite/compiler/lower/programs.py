"""Lowers the programs that run after set-up: the log density, and the maps between a draw's two scales."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from stannite.backends.engine import LOG_DENSITY, POSITION
from stannite.compiler import interface
from stannite.compiler.lower.constraints import Constraints
from stannite.compiler.lower.context import Context, Unit
from stannite.compiler.lower.functions import Lowering
from stannite.compiler.lower.setup import Setup, finish, run_block, start
from stannite.compiler.lower.storage import Place, assemble, leaves, read
from stannite.compiler.lower.streams import split_streams
from stannite.ir.buffer import Buffer, load, product
from stannite.ir.builder import Array, Cell
from stannite.ir.expr import INT, REAL, ZERO, Expr, wrap
from stannite.ir.program import Program
from stannite.language import tree


def _free_views(setup: Setup, parameter: tree.Declaration, position: Buffer) -> list[Buffer]:
    pairs = zip(setup.leaves[parameter.name], setup.slices[parameter.name], strict=True)
    return [where.view(leaf.name, position) for leaf, where in pairs]


def _constrain(context: Context, setup: Setup, parameter: tree.Declaration, views: Iterable[Buffer]) -> None:
    constraints = Constraints(Lowering(), context)
    with context.at(parameter.span):
        pairs = zip(setup.leaves[parameter.name], views, strict=True)
        context.scope[parameter.name] = assemble(
            parameter.type, [constraints.constrain(*pair) for pair in pairs]
        )


def _parameters(context: Context, setup: Setup) -> Buffer:
    """Lowers the parameters and the transformed parameters."""
    position = Buffer(POSITION, REAL, (setup.dim,), readonly=True)
    for parameter in setup.source.parameters:
        _constrain(context, setup, parameter, _free_views(setup, parameter, position))
    run_block(context, setup.source.transformed_parameters, setup.leaves)
    return position


def _value_views(
    setup: Setup, declared: list[tree.Declaration], readonly: bool
) -> tuple[Buffer, Iterator[Buffer]]:
    parts = [part for declaration in declared for part in setup.leaves[declaration.name]]
    offsets: list[Expr] = [ZERO]
    for part in parts:
        offsets.append(offsets[-1] + product(part.shape))
    values = Buffer(interface.VALUES, REAL, (offsets[-1],), readonly)
    views = (
        Buffer(part.name, REAL, part.shape, readonly, parent=values, offset=offset)
        for part, offset in zip(parts, offsets, strict=False)
    )
    return values, views


def lower_density(setup: Setup, *, diagnose: bool = False, jacobian: bool = True) -> Program:
    """Adds the log density at `POSITION`, with all constants, to `LOG_DENSITY`."""
    context = start(Unit(setup.source, diagnose, jacobian), setup.scope)
    position = _parameters(context, setup)
    Lowering().statements(context, setup.source.model)
    result = Cell(context.builder, Buffer(LOG_DENSITY, REAL))
    result.add(context.target.get())
    return finish(context, Program(body=context.builder.finish(), state=(position, result.buffer)))


def lower_constrain(setup: Setup, *, generated: bool = True) -> Program:
    """Fills `VALUES` with the parameters, transformed parameters and generated quantities at `POSITION`."""
    key = Buffer(interface.RANDOM, INT, readonly=True)
    context = start(Unit(setup.source), setup.scope, load(key))
    position = _parameters(context, setup)
    source = setup.source if generated else replace(setup.source, generated_quantities=())
    run_block(context, source.generated_quantities, setup.leaves)
    declared = interface.outputs(source)
    values, views = _value_views(setup, declared, readonly=False)
    for declaration in declared:
        for leaf in leaves(context.read(declaration.name)):
            Place.whole(next(views)).write(context.builder, leaf, declaration.name)
    body = split_streams(context.builder.finish())
    return finish(context, Program(body=body, state=(position, key, values)))


def lower_unconstrain(setup: Setup) -> Program:
    """Overwrites the part of `POSITION` of each parameter that is `GIVEN` in `VALUES`."""
    context = start(Unit(setup.source), setup.scope)
    builder = context.builder
    parameters = list(setup.source.parameters)
    position = Buffer(POSITION, REAL, (setup.dim,))
    given = Array(builder, Buffer(interface.GIVEN, INT, (wrap(len(parameters)),), readonly=True))
    values, views = _value_views(setup, parameters, readonly=True)
    constraints = Constraints(Lowering(), context)
    for number, parameter in enumerate(parameters):
        free = _free_views(setup, parameter, position)
        with context.at(parameter.span), builder.when(given[number]):
            for leaf, view in zip(setup.leaves[parameter.name], free, strict=True):
                value = read(builder, leaf.type, next(views))
                constraints.validate(leaf, value)
                constraints.unconstrain(leaf, value, view)
        # A later parameter's bounds may use this one, given or not.
        _constrain(context, setup, parameter, free)
    return finish(context, Program(body=builder.finish(), state=(position, given.buffer, values)))
