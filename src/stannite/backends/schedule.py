"""Flattens IR into the instructions that back ends emit, one operation each.

Every expression is computed once, and outside each loop in which it does not change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

from stannite.ir import kernel
from stannite.ir import stmt as ir
from stannite.ir.buffer import Buffer, Load, is_in_range
from stannite.ir.expr import (
    FALSE,
    INT,
    ZERO,
    Apply,
    Const,
    Expr,
    Op,
    Var,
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
_SHORTEST_RIVAL: Final = 16  # of an inner loop that may get the lanes instead
_STRIDE_CHARGE: Final = 12  # whole vectors that are read in the time of one from across the grain of a table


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
    stride: tuple[Atom, ...] = ()  # the first index and the step, if work-items divide it


class Branch(NamedTuple):
    condition: Atom
    then: Code
    otherwise: Code
    guards: bool = True  # False for a check that later reads do not need, to stay within their buffers


class Repeat(NamedTuple):
    body: Code
    again: Atom


class Report(NamedTuple):
    """Ends the program if the site's severity says so."""

    site: Site
    values: tuple[Atom, ...]


class Invoke(NamedTuple):
    function: str
    arguments: tuple[tuple[Buffer, Atom], ...]  # each as a root buffer and a position in it
    external: bool


class Push(NamedTuple):
    value: Atom


class Pop(NamedTuple):
    result: Var


class InKernel(NamedTuple):
    """A statement of `ir/kernel.py`, with the values of its expressions."""

    stmt: ir.Stmt
    operands: tuple[Atom, ...]
    body: Code


Instruction: TypeAlias = (
    Compute | Read | Put | Reserve | Loop | Branch | Repeat | Report | Invoke | Push | Pop | InKernel
)


def schedule(
    block: Iterable[ir.Stmt], given: Iterable[Var] = (), results: Sequence[Expr] = ()
) -> tuple[Code, list[Atom]]:
    """`given` are variables that the caller defines, and `results` are evaluated at the end."""
    scheduler = _Scheduler()
    scheduler.scopes[0].atoms.update({var: var for var in given})
    scheduler.block(block)
    return scheduler.scopes[0].code, [scheduler.atom(result) for result in results]


def schedule_tasks(loop: ir.For) -> Code:
    """A stage's loop, or its body alone if it has one task."""
    return schedule((ir.Let(loop.index, ZERO), *loop.body) if known(loop.count) == 1 else [loop])[0]


def instructions(code: Code) -> Iterable[Instruction]:
    """Every instruction at any depth."""
    for instruction in code:
        yield instruction
        if isinstance(instruction, Loop | Repeat | InKernel):
            yield from instructions(instruction.body)
        elif isinstance(instruction, Branch):
            yield from instructions(instruction.then + instruction.otherwise)


@dataclass
class _Scope:
    # For a loop, what may differ between its iterations; None for any other block.
    changing: set[Var | Buffer] | None = None
    code: Code = field(default_factory=list)
    atoms: dict[Expr, Atom] = field(default_factory=dict)
    # The entries of `atoms` that a write spoils.
    readers: dict[Buffer, list[Expr]] = field(default_factory=dict)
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
                return Branch(holds, [], report, stmt.guard or site.severity is not ir.Severity.REJECT)
            case ir.Emit(site, values):
                return Report(site, self._atoms(values))
            case ir.If(condition, then, otherwise):
                holds = self.atom(condition)
                return Branch(holds, self._nested(_Scope(), then)[0], self._nested(_Scope(), otherwise)[0])
            case ir.For() | ir.Repeat():
                return self._loop(stmt)
            case ir.FunctionCall(function, inputs, outputs):
                arguments = tuple((each.root, self.atom(each.start)) for each in inputs + outputs)
                return Invoke(function, arguments, stmt.external)
            case ir.Push(value):
                return Push(self.atom(value))
        if isinstance(stmt.defines, Var):
            scope.atoms[stmt.defines] = stmt.defines
        if isinstance(stmt, ir.Pop):
            return Pop(stmt.var)
        if isinstance(stmt, kernel.Barrier):
            self._written({buffer for each in self.scopes for buffer in each.readers})
        return InKernel(stmt, self._atoms(stmt.exprs), self._apart(*stmt.blocks))

    def _apart(self, block: ir.Block = ()) -> Code:
        """It shares nothing but variables with the code around it."""
        inner = _Scheduler()
        inner.scopes[0].atoms = {
            var: atom for scope in self.scopes for var, atom in scope.atoms.items() if isinstance(var, Var)
        }
        inner.block(block)
        return inner.scopes[0].code

    def _loop(self, loop: ir.For | ir.Repeat) -> Instruction:
        rounds, *stride = self._atoms(loop.exprs if isinstance(loop, ir.For) else [ZERO])
        self._written(loop.effects.writes)
        scope = _Scope(ir.defined_in([loop]) | loop.effects.writes)
        if isinstance(loop, ir.Repeat):
            return Repeat(*self._nested(scope, loop.body, loop.again))
        scope.atoms[loop.index] = loop.index
        return Loop(loop.index, rounds, self._nested(scope, loop.body)[0], _suits_simd(loop), tuple(stride))


def _as_branch(scope: _Scope) -> _Scope:
    return _Scope(None, scope.code, scope.atoms, scope.readers, scope.made)


def _suits_simd(loop: ir.For) -> bool:
    count = known(loop.count)
    if not loop.parallel or loop.effects.ordered or (count is not None and count < _SHORTEST_SIMD_LOOP):
        return False
    # Lanes along an axis that is also scanned in order would leave the scan to run one element at a time.
    scanned = [linear_form(inner.count)[0] for inner in _loops(loop.body) if _is_scan(inner)]
    for inner in _loops(loop.body):
        if inner.shared:
            return False
        is_long = known(inner.count) is None or known(inner.count) >= _SHORTEST_RIVAL
        if inner.parallel and is_long and linear_form(inner.count)[0] not in scanned:
            positions = _positions(inner, ir.defined_in(loop.body))
            if _contiguous(positions, inner.index) > _contiguous(positions, _row_index(loop)) + 1:
                return False
    return True


def _row_index(loop: ir.For) -> Var:
    """The body of a chunk first adds the chunk's start to the index."""
    first = loop.body[0]
    return first.var if isinstance(first, ir.Let) and _steps_by_one(first.value, loop.index) else loop.index


def _loops(block: ir.Block) -> list[ir.For]:
    return [stmt for stmt in ir.walk(block) if isinstance(stmt, ir.For)]


def _is_scan(loop: ir.For) -> bool:
    return not loop.parallel and not _loops(loop.body)


def _positions(loop: ir.For, local: set[Var | Buffer]) -> list[Expr]:
    """Of the accesses that move with the loop. Those to `local` buffers are whole vectors either way."""
    stmts, moving = list(ir.walk(loop.body)), ir.defined_in([loop])
    loads = [node for node in nodes(expr for stmt in stmts for expr in stmt.exprs) if isinstance(node, Load)]
    places = [(node.buffer, node.args) for node in loads]
    places += [(stmt.buffer, stmt.index) for stmt in stmts if isinstance(stmt, ir.Write)]
    positions = (buffer.position(index) for buffer, index in places if buffer not in local)
    return [position for position in positions if not moving.isdisjoint(position.free)]


def _steps_by_one(position: Expr, index: Var) -> bool:
    return position.kind is INT and linear_form(position)[0].get(index) == 1


def _contiguous(positions: Iterable[Expr], index: Var) -> int:
    """How many accesses would be whole vectors, less a charge for the others, in lanes along `index`."""

    def worth(position: Expr) -> int:
        if _steps_by_one(position, index):
            return 1
        is_strided = index in nodes([position], lambda node: not isinstance(node, Load))
        return -_STRIDE_CHARGE if is_strided else -1

    return sum(worth(position) for position in positions if index in position.free)
