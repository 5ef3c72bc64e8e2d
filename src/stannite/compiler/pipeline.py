"""The compiler's passes, in order. Each can be switched off, and the verifier follows each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from stannite.backends.engine import LOG_DENSITY
from stannite.compiler.autodiff.gradient import differentiate
from stannite.compiler.passes.deduplicate import deduplicate
from stannite.compiler.passes.dependence import mark_parallel
from stannite.compiler.passes.fuse import fuse
from stannite.compiler.passes.hoist import hoist
from stannite.compiler.passes.pins import unpin
from stannite.compiler.passes.propagate import propagate
from stannite.compiler.passes.prune import prune
from stannite.compiler.passes.rows import Rows
from stannite.compiler.passes.sums import route_sums
from stannite.compiler.passes.tangents import drop_tangents
from stannite.ir.program import Program
from stannite.ir.stmt import Block
from stannite.ir.verify import verify


class Pass(NamedTuple):
    name: str
    run: Callable[[Program], Program]


def _on_body(change: Callable[[Block], Block]) -> Pass:
    def run(program: Program) -> Program:
        functions = tuple(replace(function, body=change(function.body)) for function in program.functions)
        return replace(program, body=change(program.body), functions=functions)

    return Pass(change.__name__, run)


def _route_sums(program: Program) -> Program:
    (sink,) = [buffer for buffer in program.state if buffer.name == LOG_DENSITY]
    return replace(program, body=route_sums(program.body, sink))


def _hoist(prefix: str) -> Pass:
    return Pass("hoist", lambda program: hoist(program, prefix))


def _on_prepare(name: str, change: Callable[[Block, Collection[str]], Block]) -> Pass:
    return Pass(name, lambda program: replace(program, prepare=change(program.prepare, program.exports)))


TIDY: Final = tuple(map(_on_body, (propagate, prune, mark_parallel, unpin)))
FUSE: Final = (_on_body(fuse), *TIDY)
_ROUTE: Final = Pass("route_sums", _route_sums)
_DROP_TANGENTS: Final = _on_body(drop_tangents)

# Hoisting comes before fusion because it takes away the checks on indexes, which nothing may be moved across.
DENSITY: Final = (*TIDY, _ROUTE, _hoist("density"), *FUSE, _ROUTE)
CONSTRAIN: Final = (_DROP_TANGENTS, *TIDY, _hoist("constrain"), *FUSE)
# For code that runs once or seldom, where only the time to compile it matters.
ONCE: Final = (
    _DROP_TANGENTS,
    _on_prepare("drop_tangents", lambda block, _: drop_tangents(block)),
    _on_prepare("propagate", lambda block, _: propagate(block)),
    _on_prepare("prune", prune),
    *TIDY[:2],
)


def derivative(repeating: Mapping[Rows, int]) -> tuple[Pass, ...]:
    """What follows `DENSITY`, once the data have shown in which loops rows repeat."""
    deduplicating = (
        [Pass("deduplicate", lambda program: deduplicate(program, repeating))] if repeating else []
    )
    return (*deduplicating, Pass("differentiate", differentiate), _DROP_TANGENTS, *TIDY, *FUSE)


def run_passes(program: Program, passes: Sequence[Pass], without: Collection[str] = ()) -> Program:
    for each in passes:
        if each.name not in without:
            before, program = program, each.run(program)
            verify(program, each.name, before)
    return program
