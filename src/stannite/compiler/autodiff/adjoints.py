"""The chain rule within one block: carries adjoints from expressions down to the memory that they read."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from stannite.compiler.autodiff.activity import is_active
from stannite.compiler.autodiff.forward import active_partials
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.derivatives import skip_zero_adjoint
from stannite.ir.expr import REAL, SELECT, TALLEST, TRUE, Apply, Expr, Var, known, select
from stannite.ir.stmt import Accumulate, Alloc, Stmt, Store


class Adjoint(NamedTuple):
    """Zero unless `guard` holds. Kept apart from the value, so that 0 never multiplies an unchosen NaN."""

    value: Expr
    guard: Expr = TRUE

    @property
    def plain(self) -> Expr:
        return select(self.guard, self.value, 0.0)

    def __add__(self, other: "Adjoint") -> "Adjoint":  # type: ignore[override]
        if self.guard is other.guard:
            return Adjoint(self.value + other.value, self.guard)
        if self.guard is ~other.guard:
            return Adjoint(select(self.guard, self.value, other.value))
        return Adjoint(self.plain + other.plain, self.guard | other.guard)


class Adjoints:
    """An adjoint waits at its node for as long as it can, so that the uses of a shared node are summed first."""

    def __init__(self, active: set[Var | Buffer], shadow: Callable[[Buffer], Buffer]) -> None:
        self.active = active
        self.shadow = shadow
        self.waiting: dict[Expr, Adjoint] = {}
        self.stmts: list[Stmt] = []

    def is_active(self, expr: Expr) -> bool:
        return is_active(expr, self.active)

    def add(self, expr: Expr, adjoint: Adjoint) -> None:
        if self.is_active(expr) and known(adjoint.value) != 0:
            total = self.waiting[expr] + adjoint if expr in self.waiting else adjoint
            if total.value.height > TALLEST:
                cell = Buffer("adjoint", REAL)
                self.stmts += [Alloc(cell), Store(cell, (), total.plain)]
                total = Adjoint(load(cell), TRUE if total.guard is TRUE else load(cell).ne(0))
            self.waiting[expr] = total

    def to_memory(self, element: Load, adjoint: Adjoint) -> None:
        if element.buffer in self.active:
            self.stmts.append(Accumulate(self.shadow(element.buffer), element.args, adjoint.plain))

    def push_down(self, due: Callable[[Expr], bool]) -> None:
        """Apply the chain rule at each node that is `due`, highest first. Variables keep their adjoints."""
        order = count()
        queue = [
            (-node.height, next(order), node)
            for node in self.waiting
            if not isinstance(node, Var) and due(node)
        ]
        heapq.heapify(queue)
        while queue:
            node = heapq.heappop(queue)[-1]
            absent = [arg for arg in dict.fromkeys(node.args) if arg not in self.waiting]
            self._step(node, self.waiting.pop(node))
            for arg in absent:
                if arg in self.waiting and not isinstance(arg, Var) and due(arg):
                    heapq.heappush(queue, (-arg.height, next(order), arg))

    def _step(self, node: Expr, adjoint: Adjoint) -> None:
        if isinstance(node, Load):
            self.to_memory(node, adjoint)
            return
        assert isinstance(node, Apply)
        if node.op is SELECT[REAL]:
            condition, if_true, if_false = node.args
            self.add(if_true, Adjoint(adjoint.value, adjoint.guard & condition))
            self.add(if_false, Adjoint(adjoint.value, adjoint.guard & ~condition))
        elif node.op is skip_zero_adjoint:
            self.add(node.args[0], Adjoint(adjoint.value, adjoint.guard & adjoint.value.ne(0)))
        else:
            for operand, partial in active_partials(node, self.active):
                self.add(operand, Adjoint(adjoint.value * partial, adjoint.guard))
