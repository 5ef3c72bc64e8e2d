"""Finds a loop's step: the next value of each element of its state, as an expression in the present ones.

It runs the body on expressions. Branches become selections, and short loops that touch the state are unrolled.
"""

from typing import Final, TypeAlias

from stannite.compiler.passes.dependence import changing_in, is_owned
from stannite.compiler.passes.propagate import may_alias
from stannite.compiler.scans.windows import MOST_ELEMENTS, elements, is_small
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import TALLEST, TRUE, Const, Expr, Index, Kind, Var, known, select, wrap
from stannite.ir.rewrite import Rewriter, clone
from stannite.ir.speculate import speculate
from stannite.ir.stmt import Accumulate, Alloc, Block, Check, For, If, Let, Stmt, Store, Write, walk

Element: TypeAlias = tuple[Buffer, Index]

# Stands for a value that depends on the state in a way that no expression gives.
OPAQUE: Final = {kind: Var("opaque", kind) for kind in Kind}


def carried_by(loop: For) -> list[Buffer]:
    """The buffers through which one iteration affects a later one, in the order of their first writes."""
    effects, changing = loop.effects, changing_in(loop)
    written = dict.fromkeys(each.buffer for each in walk(loop.body) if isinstance(each, Write))
    contested = effects.stores | (effects.accumulates & effects.uses)
    return [each for each in written if each in contested and not is_owned(loop, each, changing)]


class Step(Rewriter):
    """A load in its expressions means the element as it was before the iteration.

    The expressions may also use the variables that `inputs` defines. That is the part of the body which depends on
    no state, and it writes nothing outside itself.
    """

    def __init__(self, loop: For) -> None:
        super().__init__()
        self.carried = carried_by(loop)
        self.previous: dict[Element, Var] = {
            (buffer, index): Var(buffer.name, buffer.kind)
            for buffer in filter(is_small, self.carried)
            for index in elements(buffer)
        }
        self.dependent: set[Var | Buffer] = {*self.previous.values(), *OPAQUE.values()}
        self.inputs: list[Stmt] = []
        self._held: dict[Buffer, dict[Index, Expr]] = {buffer: {} for buffer in loop.effects.writes}
        self._lost = {buffer for buffer in self.carried if not is_small(buffer)}
        self._private: dict[Buffer, dict[Index, Expr]] = {}  # those of `inputs`, with the last value stored
        for (buffer, index), var in self.previous.items():
            self._held[buffer][index] = var
        self._run(loop.body, TRUE)
        self.next = {element: self._read(*element) for element in self.previous}

    def depends(self, *exprs: Expr) -> bool:
        return any(not self.dependent.isdisjoint(each.free) for each in exprs)

    def node(self, expr: Expr) -> Expr:
        return (
            self._read(expr.buffer, self.exprs(expr.args)) if isinstance(expr, Load) else super().node(expr)
        )

    def _read(self, buffer: Buffer, index: Index) -> Expr:
        held = self._held.get(buffer, {})
        if buffer in self._lost:
            return OPAQUE[buffer.kind]
        if index in held:
            return held[index]
        if held and is_small(buffer) and not all(isinstance(digit, Const) for digit in index):
            first, *others = elements(buffer)
            value = self._read(buffer, first)
            for other in others:
                value = select(_same(index, other), self._read(buffer, other), value)
            return value
        if any(may_alias(index, other) for other in held):
            return OPAQUE[buffer.kind]
        value = speculate(load(buffer, index))
        if buffer not in self._private:
            return value
        if index in self._private[buffer]:
            return self._private[buffer][index]
        if self.depends(*index):
            return OPAQUE[buffer.kind]
        self.inputs.append(Let(var := Var(buffer.name, buffer.kind), value))
        return var

    def _write(self, buffer: Buffer, index: Index, value: Expr, path: Expr) -> None:
        held = self._held.setdefault(buffer, {})
        if is_small(buffer) and not all(isinstance(digit, Const) for digit in index):
            for other in elements(buffer):
                self._write(buffer, other, value, path & _same(index, other))
        elif value.height > TALLEST or any(may_alias(index, other) for other in held if other != index):
            self._lost.add(buffer)
        else:
            held[index] = value if path is TRUE else select(path, value, self._read(buffer, index))

    def _run(self, block: Block, path: Expr) -> None:
        for stmt in block:
            match stmt:
                case Let(var, Load(buffer, index)):
                    self.values[var] = self._read(buffer, self.exprs(index))
                case Let(var, value):
                    self.values[var] = self.expr(value)
                case If(condition, then, otherwise):
                    holds = self.expr(condition)
                    self._run(then, path & holds)
                    self._run(otherwise, path & ~holds)
                case Alloc(buffer) if self.exprs(buffer.shape) == buffer.shape:
                    self.inputs.append(Alloc(buffer))
                    self._private[buffer] = {}
                case Write(buffer, index, value):
                    index, value = self.exprs(index), self.expr(value)
                    if (
                        buffer in self._private
                        and buffer not in self._held
                        and not self.depends(path, value, *index)
                    ):
                        self.inputs.append(If(path, (type(stmt)(buffer, index, value),)))
                        self._private[buffer] = (
                            {index: value} if path is TRUE and isinstance(stmt, Store) else {}
                        )
                    else:
                        before = self._read(buffer, index) if isinstance(stmt, Accumulate) else 0
                        self._write(buffer, index, value + before, path)
                case Check():
                    pass
                case _:
                    self._other(stmt, path)

    def _other(self, stmt: Stmt, path: Expr) -> None:
        effects = stmt.effects
        outside = {
            name: self.values[name] for name in effects.uses if isinstance(name, Var) and name in self.values
        }
        if effects.touches.isdisjoint({*self._held, *self._lost}) and not self.depends(
            path, *outside.values()
        ):
            self.inputs.append(If(path, clone([stmt], outside)))  # type: ignore[arg-type]
            self._private |= {buffer: {} for buffer in effects.writes}
        elif isinstance(stmt, For) and 0 <= (known(stmt.count) or -1) <= MOST_ELEMENTS:
            for step in range(known(stmt.count)):
                self._run(clone(stmt.body, {stmt.index: wrap(step)}), path)
        else:
            self._lost.update(effects.writes, [stmt.buffer] if isinstance(stmt, Alloc) else [])


def _same(index: Index, other: Index) -> Expr:
    same: Expr = TRUE
    for digit, constant in zip(index, other, strict=True):
        same &= digit.eq(constant)
    return same
