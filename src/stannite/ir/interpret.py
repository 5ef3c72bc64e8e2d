"""The reference interpreter: slow and literal, it is the meaning that passes and back ends must keep."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import REAL, Apply, Const, Expr, Index, Var
from stannite.ir.program import Function, Program
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Check,
    Dense,
    Emit,
    For,
    FunctionCall,
    If,
    Let,
    Pop,
    Push,
    Repeat,
    Routine,
    Site,
    Stmt,
    Store,
)
from stannite.support.errors import InternalError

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
            case FunctionCall():
                self._call(stmt)
            case Dense():
                self._dense(stmt)
            case Push(value):
                self.tape.append(self.evaluate(value))
            case Pop(var):
                self.values[var] = self.tape.pop()
            case _:
                raise InternalError(f"cannot run {type(stmt).__name__}")

    def _call(self, call: FunctionCall) -> None:
        function = self.functions[call.function]
        passed = [self._array(each.root)[self.evaluate(each.start) :] for each in call.inputs + call.outputs]
        caller = self.values, self.memory
        self.values, self.memory = {}, dict(zip(function.inputs + function.outputs, passed, strict=True))
        self.run(function.body)
        self.values, self.memory = caller

    def _matrix(self, buffer: Buffer) -> NDArray[np.float64]:
        shape, start = [max(0, self.evaluate(size)) for size in buffer.shape], self.evaluate(buffer.start)
        return self._array(buffer.root)[start : start + math.prod(shape)].reshape(shape, order="F")

    def _dense(self, stmt: Dense) -> None:
        first, *others = [self._matrix(each.buffer) for each in stmt.operands]
        for operand, values in zip(stmt.operands, (first, *others), strict=True):
            if operand.lower and np.nan_to_num(np.triu(values, 1), nan=0).any():
                raise InternalError(f"{operand.buffer.name} is not lower triangular")
        first = first if stmt.routine is Routine.PRODUCT else np.tril(first)
        left, *right = [
            values.T if operand.transposed else values
            for operand, values in zip(stmt.operands, (first, *others), strict=True)
        ]
        result = self._matrix(stmt.result)
        with np.errstate(all="ignore"):
            if stmt.routine is Routine.PRODUCT:
                wanted = np.tril(np.ones_like(result)) > 0 if stmt.lower_only else True
                np.copyto(result, left @ right[0] + (result if stmt.accumulate else 0), where=wanted)
            elif stmt.routine is Routine.CHOLESKY:
                result[:] = _cholesky(left)
            else:
                result[:] = _solve(
                    left, right[0] if right else np.eye(len(left)), stmt.operands[0].transposed
                )


def _cholesky(lower: NDArray[np.float64]) -> NDArray[np.float64]:
    factor = np.zeros_like(lower)
    for j in range(len(lower)):
        column = lower[j:, j] - factor[j:, :j] @ factor[j, :j]
        factor[j:, j] = column / np.sqrt(column[0])
    return factor


def _solve(triangle: NDArray[np.float64], right: NDArray[np.float64], upper: bool) -> NDArray[np.float64]:
    solution = np.zeros_like(right)
    for i in range(len(triangle))[:: -1 if upper else 1]:
        solution[i] = (right[i] - triangle[i] @ solution) / triangle[i, i]
    return solution
