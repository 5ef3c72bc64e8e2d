"""Flattens IR into the instructions that back ends spell, one operation each.

Every expression is computed once, and outside each loop in which it does not change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

from stannite.ir import stmt as ir
from stannite.ir.expr import (
    FALSE,
    ZERO,
    Apply,
    Buffer,
    Const,
    Expr,
    Load,
    Op,
    Var,
    is_in_range,
    known,
    linear_form,
    maximum,
    minimum,
    nodes,
)
from stannite.ir.stmt import Site

Atom: TypeAlias = Const | Var
Code: TypeAlias = "list[Instruction]"

_SHORTEST_SIMD_LOOP: Final = 4


class Compute(NamedTuple):
    result: Var
    op: Op
    operands: tuple[Atom, ...]


class Read(NamedTuple):
    result: Var
    buffer: Buffer
    position: Atom


class Put(NamedTuple):
    buffer: Buffer
    position: Atom
    value: Atom
    accumulate: bool


class Reserve(NamedTuple):
    buffer: Buffer
    shape: tuple[Atom, ...]


class Loop(NamedTuple):
    counter: Var
    rounds: Atom
    body: Code
    simd: bool  # it is parallel, and no loop inside it is a better one to vectorize
    shared: bool


class Branch(NamedTuple):
    condition: Atom
    then: Code
    otherwise: Code


class Repeat(NamedTuple):
    body: Code
    again: Atom


class Report(NamedTuple):
    """Ends the program if the site's severity says so."""

    site: Site
    values: tuple[Atom, ...]


class Call(NamedTuple):
    function: str
    buffers: tuple[Buffer, ...]


class Push(NamedTuple):
    value: Atom


class Pop(NamedTuple):
    result: Var


Instruction: TypeAlias = Compute | Read | Put | Reserve | Loop | Branch | Repeat | Report | Call | Push | Pop


def schedule(
    block: Iterable[ir.Stmt], given: Iterable[Var] = (), results: Sequence[Expr] = ()
) -> tuple[Code, list[Atom]]:
    """`given` are variables that the caller defines, and `results` are evaluated at the end."""
    scheduler = _Scheduler()
    scheduler.scopes[0].atoms.update({var: var for var in given})
    scheduler.block(block)
    return scheduler.scopes[0].code, [scheduler.atom(result) for result in results]


def instructions(code: Code) -> Iterable[Instruction]:
    """Every instruction at any depth."""
    for instruction in code:
        yield instruction
        if isinstance(instruction, Loop | Repeat):
            yield from instructions(instruction.body)
        elif isinstance(instruction, Branch):
            yield from instructions(instruction.then + instruction.otherwise)


@dataclass
class _Scope:
    # For a loop, what may differ between its iterations; None for any other block.
    changing: set[Var | Buffer] | None = None
    code: Code = field(default_factory=list)
    atoms: dict[Expr, Atom] = field(default_factory=dict)
    readers: dict[Buffer, list[Expr]] = field(
        default_factory=dict
    )  # the entries of `atoms` that a write spoils
    made: set[Var | Buffer] = field(default_factory=set)  # defined or written here so far


class _Scheduler:
    def __init__(self) -> None:
        self.scopes = [_Scope()]

    def _home(self, expr: Expr) -> int:
        """The block just outside the outermost loop in which the expression is invariant."""
        home = len(self.scopes) - 1
        for depth in range(home, 0, -1):
            scope = self.scopes[depth]
            if not (scope.made if scope.changing is None else scope.changing).isdisjoint(expr.free):
                break
            if scope.changing is not None:
                home = depth - 1
        return home

    def atom(self, expr: Expr, limit: int | None = None) -> Atom:
        """Emit what computes `expr`, no deeper than the scope `limit` that its user goes to."""
        if isinstance(expr, Const):
            return expr
        depth = len(self.scopes) - 1 if limit is None else limit
        for scope in self.scopes[depth::-1]:
            if expr in scope.atoms:
                return scope.atoms[expr]
        home = min(depth, self._home(expr))
        scope = self.scopes[home]
        atom: Atom = Var("t", expr.kind)
        if isinstance(expr, Load):
            position = expr.buffer.position(expr.args)
            if home < len(self.scopes) - 1 and not is_in_range(expr):
                # It now runs before its check, or although its loop does not.
                position = maximum(ZERO, minimum(position, expr.buffer.root.size - 1))
            scope.code.append(Read(atom, expr.buffer.root, self.atom(position, home)))  # type: ignore[arg-type]
        else:
            assert isinstance(expr, Apply), f"`{getattr(expr, 'name', '')}` has no value here"
            if expr.op.expand:
                atom = self.atom(expr.op.expand(*expr.args), home)
            else:
                operands = tuple([self.atom(arg, home) for arg in expr.args])
                scope.code.append(Compute(atom, expr.op, operands))  # type: ignore[arg-type]
        scope.atoms[expr] = atom
        for name in expr.free:
            if isinstance(name, Buffer) and not name.readonly:
                scope.readers.setdefault(name, []).append(expr)
        return atom

    def _atoms(self, exprs: Iterable[Expr]) -> tuple[Atom, ...]:
        return tuple([self.atom(expr) for expr in exprs])

    def _written(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.scopes[-1].made.add(buffer)
            for scope in self.scopes:
                for expr in scope.readers.pop(buffer, ()):
                    scope.atoms.pop(expr, None)

    def _nested(self, scope: _Scope, block: Iterable[ir.Stmt], last: Expr = FALSE) -> tuple[Code, Atom]:
        self.scopes.append(scope)
        self.block(block)
        atom = self.atom(last)
        self.scopes.pop()
        return scope.code, atom

    def block(self, block: Iterable[ir.Stmt]) -> None:
        scope = self.scopes[-1]
        for stmt in block:
            instruction = self._instruction(stmt, scope)
            if instruction is not None:
                scope.code.append(instruction)
            if stmt.defines is not None:
                scope.made.add(stmt.defines)
            self._written(stmt.effects.writes)

    def _instruction(self, stmt: ir.Stmt, scope: _Scope) -> Instruction | None:
        match stmt:
            case ir.Let(var, value):
                scope.atoms[var] = self.atom(value)
                return None
            case ir.Write(buffer, index, value):
                position = self.atom(buffer.position(index))
                return Put(buffer.root, position, self.atom(value), isinstance(stmt, ir.Accumulate))
            case ir.Alloc(buffer):
                return Reserve(buffer, self._atoms(buffer.shape))
            case ir.Check(condition, site, values):
                holds = self.atom(condition)
                # What is reported is computed only on failure, so it must not be hoisted.
                self.scopes, outer = [*map(_as_branch, self.scopes), _Scope()], self.scopes
                report = self.scopes[-1].code
                report.append(Report(site, self._atoms(values)))
                self.scopes = outer
                return Branch(holds, [], report)
            case ir.Emit(site, values):
                return Report(site, self._atoms(values))
            case ir.If(condition, then, otherwise):
                holds = self.atom(condition)
                return Branch(holds, self._nested(_Scope(), then)[0], self._nested(_Scope(), otherwise)[0])
            case ir.For() | ir.Repeat():
                return self._loop(stmt)
            case ir.Call(function, inputs, outputs):
                return Call(function, inputs + outputs)
            case ir.Push(value):
                return Push(self.atom(value))
        assert isinstance(stmt, ir.Pop)
        scope.atoms[stmt.var] = stmt.var
        return Pop(stmt.var)

    def _loop(self, loop: ir.For | ir.Repeat) -> Instruction:
        rounds = self.atom(loop.count) if isinstance(loop, ir.For) else ZERO
        self._written(loop.effects.writes)
        scope = _Scope(ir.defined_in([loop]) | loop.effects.writes)
        if isinstance(loop, ir.Repeat):
            return Repeat(*self._nested(scope, loop.body, loop.again))
        scope.atoms[loop.index] = loop.index
        return Loop(loop.index, rounds, self._nested(scope, loop.body)[0], _suits_simd(loop), loop.shared)


def _as_branch(scope: _Scope) -> _Scope:
    return _Scope(None, scope.code, scope.atoms, scope.readers, scope.made)


def _suits_simd(loop: ir.For) -> bool:
    count = known(loop.count)
    if not loop.parallel or loop.effects.ordered or (count is not None and count < _SHORTEST_SIMD_LOOP):
        return False
    for inner in ir.walk(loop.body):
        if isinstance(inner, ir.For) and inner.shared:
            return False
        if isinstance(inner, ir.For) and inner.parallel and known(inner.count) is None:
            positions = list(_positions(inner.body))
            if _contiguous(positions, inner.index) > _contiguous(positions, loop.index) + 1:
                return False
    return True


def _positions(block: ir.Block) -> Iterable[Expr]:
    stmts = list(ir.walk(block))
    loads = [node for node in nodes(expr for stmt in stmts for expr in stmt.exprs) if isinstance(node, Load)]
    yield from (node.buffer.position(node.args) for node in loads)
    yield from (stmt.buffer.position(stmt.index) for stmt in stmts if isinstance(stmt, ir.Write))


def _contiguous(positions: Iterable[Expr], index: Var) -> int:
    """How many accesses would be whole vectors, less how many would be gathered, in lanes along `index`."""
    return sum(1 if linear_form(at)[0].get(index) == 1 else -1 for at in positions if index in at.free)
