"""Calls one library function on numbers and arrays, through the reference interpreter."""

import numpy as np

from stannite.compiler.autodiff.forward import expand_jvps
from stannite.ir.buffer import Buffer
from stannite.ir.builder import Array, Builder
from stannite.ir.derivatives import seed, tangent
from stannite.ir.expr import INT, REAL, Expr, Op, Var, wrap
from stannite.ir.interpret import Interpreter
from stannite.ir.rewrite import substitute
from stannite.language import types
from stannite.library import lookup
from stannite.library.registry import Invocation
from stannite.library.values import Tensor, copy, in_memory


def _run(name, arguments, result):
    builder, interpreter = Builder(), Interpreter()
    generator = np.random.default_rng(7)
    uniform = Op("uniform", (REAL,), REAL, lambda _: generator.random())

    def stage(position, value):
        array = np.asarray(value)
        kind, scalar = (INT, types.INT) if array.dtype.kind == "i" else (REAL, types.REAL)
        if not array.shape:
            var = Var("x", kind)
            interpreter.values[var] = value
            return var
        buffer = Buffer(f"x{position}", kind, tuple(map(wrap, array.shape)), readonly=True)
        interpreter.arrays[buffer.name] = array.ravel(order="F")
        return in_memory(builder, types.array_of(scalar, array.ndim), buffer)

    staged = [stage(*pair) for pair in enumerate(arguments)]
    opaque = stage(-1, 0.0)
    call = Invocation(
        builder, name, result, lambda: builder.let(uniform(opaque)), lambda term, _: term, lambda _: None
    )
    value = lookup(name)(call, *staged)
    if isinstance(value, Tensor):
        value = copy(builder, value)
    interpreter.run(builder.finish())
    return interpreter, staged, value


def evaluate(name, *arguments, result=types.REAL):
    interpreter, _, value = _run(name, arguments, result)
    return interpreter.memory[value.buffer] if isinstance(value, Array) else interpreter.evaluate(value)


def value_and_partials(name, *arguments):
    """For scalar arguments: the value, then the derivative by each real."""
    interpreter, staged, value = _run(name, arguments, types.REAL)
    reals = [var for var in staged if isinstance(var, Expr) and var.kind is REAL]
    builder = Builder()
    partials = builder.array([len(reals)])
    for position, x in enumerate(reals):
        with builder.jvp() as direction:
            partials[position] = tangent(substitute(value, {x: seed(x, 1.0, direction)}), direction)
    interpreter.run(expand_jvps(builder.finish()))
    return [interpreter.evaluate(value), *interpreter.memory[partials.buffer].tolist()]
