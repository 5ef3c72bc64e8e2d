"""Reverse mode: turns the program of a log density into one that also gives its gradient."""

from dataclasses import replace

from stannite.backends.engine import GRADIENT, LOG_DENSITY, POSITION
from stannite.compiler.autodiff.activity import active_in
from stannite.compiler.autodiff.sweep import REVERSE, Differentiator, before_first_use, zeroed
from stannite.compiler.passes.variation import Variation
from stannite.ir.buffer import Buffer
from stannite.ir.expr import REAL, Var, real
from stannite.ir.program import Function, Program
from stannite.ir.rewrite import clone, flat_map
from stannite.ir.stmt import Alloc, Emit, Repeat, Store, effects_of, walk


def differentiate(program: Program) -> Program:
    state = {buffer.name: buffer for buffer in program.state}
    position, sink = state[POSITION], state[LOG_DENSITY]
    gradient = replace(position, name=GRADIENT, readonly=False)
    used = {
        name for name in effects_of(program.body).uses if isinstance(name, Buffer) and name.root is position
    }
    views = sorted(used, key=lambda view: view.name)
    shadows = {view: replace(view, name=f"d_{view.name}", readonly=False, parent=gradient) for view in views}
    variation = Variation(program.body, program.state)
    # After a check that comes late, a `while` might not end, and a `print` or a `fatal_error` would still act.
    repeats = [
        stmt for stmt in walk(program.body) if isinstance(stmt, Repeat) and not variation.is_fixed(stmt.again)
    ]
    defer_checks = not (effects_of(program.body).ordered or any(stmt.may_never_end for stmt in repeats))
    active = active_in(program.body, {*views}) | {sink}
    differentiator = Differentiator(active, dict(shadows), sink, defer_checks, iterates=bool(repeats))
    forward, backward = differentiator.sweeps(program.body)
    for shadow in shadows.values():
        backward = before_first_use(backward, shadow, zeroed(shadow))
    body = (Store(sink, (), real(0.0)), *forward, *backward)
    program = replace(program, body=body, state=(*program.state, gradient))
    return program.with_derived_functions(REVERSE, _reverse_function)


def _reverse_function(function: Function) -> Function:
    """Replays the function, then adds to the shadows of its inputs what those of its outputs imply."""
    reals = [buffer for buffer in function.inputs + function.outputs if buffer.kind is REAL]
    shadows = {buffer: replace(buffer, name=f"d_{buffer.name}", readonly=False) for buffer in reals}
    body = flat_map(clone(function.body), lambda stmt: () if isinstance(stmt, Emit) else (stmt,))
    seeds = set[Var | Buffer](reals)
    forward, backward = Differentiator(active_in(body, seeds), dict(shadows), None, False).sweeps(body)
    scratch = map(Alloc, function.outputs)
    return Function(
        function.name + REVERSE, function.inputs, tuple(shadows.values()), (*scratch, *forward, *backward)
    )
