"""The reference interpreter: slow and literal, it is the meaning that passes and back ends must keep."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.errors import InternalError
from stannite.ir.expr import REAL, Apply, Buffer, Const, Expr, Index, Load, Var
from stannite.ir.program import Function, Program
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Call,
    Check,
    Emit,
    For,
    If,
    Let,
    Pop,
    Push,
    Repeat,
    Site,
    Stmt,
    Store,
)

_UNSET_INTEGER = -(2**40)  # far out of range, so that indexing by unwritten memory is caught


class Failure(Exception):
    """A check failed."""

    def __init__(self, site: Site, values: list[Any]) -> None:
        super().__init__(site.text.format(*values))
        self.site = site
        self.values = values


class Interpreter:
    """`arrays` holds each external buffer by name, flat."""

    def __init__(
        self, arrays: dict[str, NDArray[Any]] | None = None, functions: Iterable[Function] = ()
    ) -> None:
        self.arrays = {} if arrays is None else arrays
        self.functions = {function.name: function for function in functions}
        self.values: dict[Var, Any] = {}
        self.memory: dict[Buffer, NDArray[Any]] = {}
        self.tape: list[Any] = []
        self.emitted: list[tuple[Site, list[Any]]] = []

    @classmethod
    def prepared(cls, program: Program, arrays: Mapping[str, NDArray[Any]]) -> "Interpreter":
        """One chain of a program, ready for `run(program.body)`."""
        interpreter = cls(dict(arrays), program.functions)
        for stmt in program.prepare:
            interpreter.run([stmt])
            if isinstance(stmt, Alloc) and stmt.buffer.name in program.exports:
                interpreter.arrays[stmt.buffer.name] = interpreter.memory[stmt.buffer]
        for buffer in program.state:
            zeros = np.zeros(interpreter._length(buffer), float if buffer.kind is REAL else int)
            interpreter.arrays.setdefault(buffer.name, zeros)
        return interpreter

    def evaluate(self, expr: Expr, memo: dict[Expr, Any] | None = None) -> Any:
        if isinstance(expr, Const):
            return expr.value
        if isinstance(expr, Var):
            return self.values[expr]
        memo = {} if memo is None else memo
        if expr not in memo:
            if isinstance(expr, Load):
                array, position = self._locate(expr.buffer, expr.args, memo)
                memo[expr] = array[position].item()
            else:
                assert isinstance(expr, Apply)
                memo[expr] = expr.op.evaluate(*[self.evaluate(arg, memo) for arg in expr.args])
        return memo[expr]

    def _length(self, buffer: Buffer) -> int:
        return math.prod(max(0, self.evaluate(size)) for size in buffer.shape)

    def _array(self, buffer: Buffer) -> NDArray[Any]:
        return self.memory[buffer] if buffer in self.memory else self.arrays[buffer.name]

    def _locate(self, buffer: Buffer, index: Index, memo: dict[Expr, Any]) -> tuple[NDArray[Any], int]:
        digits = [self.evaluate(digit, memo) for digit in index]
        shape = [self.evaluate(size, memo) for size in buffer.shape]
        if not all(0 <= digit < size for digit, size in zip(digits, shape, strict=True)):
            # A clamped load from an empty buffer is allowed, and its value is never used.
            if 0 in shape and not any(digits):
                return np.zeros(1, float if buffer.kind is REAL else int), 0
            raise InternalError(f"index {digits} is outside {buffer.name}{shape}")
        return self._array(buffer.root), self.evaluate(buffer.position(index), memo)

    def run(self, block: Iterable[Stmt]) -> None:
        for stmt in block:
            self._step(stmt)

    def _step(self, stmt: Stmt) -> None:
        memo: dict[Expr, Any] = {}
        match stmt:
            case Let(var, value):
                self.values[var] = self.evaluate(value, memo)
            case Store(buffer, index, value):
                array, position = self._locate(buffer, index, memo)
                array[position] = self.evaluate(value, memo)
            case Accumulate(buffer, index, value):
                array, position = self._locate(buffer, index, memo)
                array[position] = array[position].item() + self.evaluate(value, memo)
            case Alloc(buffer):
                unset = math.nan if buffer.kind is REAL else _UNSET_INTEGER
                self.memory[buffer] = np.full(self._length(buffer), unset)
            case Check(condition, site, values):
                if not self.evaluate(condition, memo):
                    raise Failure(site, [self.evaluate(value, memo) for value in values])
            case Emit(site, values):
                self.emitted.append((site, [self.evaluate(value, memo) for value in values]))
            case For(index_var, body):
                for iteration in range(self.evaluate(stmt.count)):
                    self.values[index_var] = iteration
                    self.run(body)
            case If(condition, then, otherwise):
                self.run(then if self.evaluate(condition) else otherwise)
            case Repeat(body, again):
                self.run(body)
                while self.evaluate(again):
                    self.run(body)
            case Call():
                self._call(stmt)
            case Push(value):
                self.tape.append(self.evaluate(value))
            case Pop(var):
                self.values[var] = self.tape.pop()

    def _call(self, call: Call) -> None:
        function = self.functions[call.function]
        passed = [self._array(each.root)[self.evaluate(each.start) :] for each in call.inputs + call.outputs]
        caller = self.values, self.memory
        self.values, self.memory = {}, dict(zip(function.inputs + function.outputs, passed, strict=True))
        self.run(function.body)
        self.values, self.memory = caller
