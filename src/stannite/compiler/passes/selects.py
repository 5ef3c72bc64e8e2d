"""Turns a computed index into a small array of a loop into a choice among all its elements.

The array can then live in registers. With a computed index it would be slow memory on a GPU, and gathers on a CPU.
"""

from itertools import product
from typing import Final

from stannite.compiler.passes.dependence import accesses
from stannite.ir.buffer import Buffer, Load, load
from stannite.ir.expr import TRUE, Expr, Index, Var, known, nodes, select, wrap
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Accumulate, Alloc, Block, Dense, For, FunctionCall, Let, Stmt, Store, Write, walk

_MOST_ELEMENTS: Final = 16
_MOST_CHOICES: Final = 8  # for one access


def select_elements(block: Block) -> Block:
    return tuple(_in_loop(stmt) if isinstance(stmt, For) and stmt.parallel else stmt for stmt in block)


def _in_loop(loop: For) -> For:
    stmts = list(walk(loop.body))
    whole = {
        name for each in stmts if isinstance(each, Dense | FunctionCall) for name in each.effects.touches
    }
    arrays = {
        each.buffer
        for each in stmts
        if isinstance(each, Alloc) and each.buffer not in whole and _gains(each.buffer, stmts)
    }
    return loop.with_blocks([_Selector(arrays).block(loop.body)]) if arrays else loop


def is_small(array: Buffer) -> bool:
    return known(array.size) is not None and 0 < known(array.size) <= _MOST_ELEMENTS


def to_each_element(stmt: Accumulate) -> Block:
    """A sum into a small array, as one into each element that it may mean."""
    return _Selector({stmt.buffer}).stmt(stmt)


def _gains(array: Buffer, stmts: list[Stmt]) -> bool:
    """Not if a loop runs along it, whose work would be multiplied."""
    if not (array.shape and is_small(array)):
        return False
    indexes = accesses([each for each in stmts if array in each.effects.touches and not each.blocks], array)
    indexes += [
        node.args
        for node in nodes(expr for each in stmts if each.blocks for expr in each.exprs)
        if isinstance(node, Load) and node.buffer is array
    ]
    computed = [digit for index in indexes for digit in index if known(digit) is None]
    outside_loads = nodes(computed, lambda node: not isinstance(node, Load))
    return (
        bool(computed)
        and not any(isinstance(node, Var) and node.bound is not None for node in outside_loads)
        and all(len(_choices(array, index)) <= _MOST_CHOICES for index in indexes)
    )


def _choices(array: Buffer, index: Index) -> dict[Index, Expr]:
    """Each element that the index may mean, and when it does."""
    digits = [
        [digit] if known(digit) is not None else [wrap(value) for value in range(known(size))]
        for digit, size in zip(index, array.shape, strict=True)
    ]
    choices: dict[Index, Expr] = {}
    for element in product(*digits):
        choices[element] = TRUE
        for digit, value in zip(index, element, strict=True):
            choices[element] &= value.eq(digit)
    return choices


class _Selector(Rewriter):
    def __init__(self, arrays: set[Buffer]) -> None:
        super().__init__()
        self.arrays = arrays

    def _is_computed(self, buffer: Buffer, index: Index) -> bool:
        return buffer in self.arrays and any(known(digit) is None for digit in index)

    def node(self, expr: Expr) -> Expr:
        new = super().node(expr)
        if isinstance(new, Load) and self._is_computed(new.buffer, new.args):
            return _chosen(
                {load(new.buffer, at): when for at, when in _choices(new.buffer, new.args).items()}
            )
        return new

    def stmt(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Let) and isinstance(stmt.value, Load):
            array, index = self.place(stmt.value.buffer, stmt.value.args)
            if self._is_computed(array, index):
                choices = _choices(array, index)
                pins = _pins(array, choices)
                self.values[stmt.var] = _chosen({pins[at].var: when for at, when in choices.items()})
                return tuple(pins.values())
        if isinstance(stmt, Write) and self._is_computed(*self.place(stmt.buffer, stmt.index)):
            choices, value = _choices(*self.place(stmt.buffer, stmt.index)), self.expr(stmt.value)
            if isinstance(stmt, Accumulate):
                return tuple(
                    Accumulate(stmt.buffer, at, select(when, value, 0)) for at, when in choices.items()
                )
            pins = _pins(stmt.buffer, choices)
            stores = [
                Store(stmt.buffer, at, select(when, value, pins[at].var)) for at, when in choices.items()
            ]
            return (*pins.values(), *stores)
        return super().stmt(stmt)


def _pins(array: Buffer, choices: dict[Index, Expr]) -> dict[Index, Let]:
    return {at: Let(Var(array.name, array.kind), load(array, at)) for at in choices}


def _chosen(options: dict[Expr, Expr]) -> Expr:
    *others, result = options
    for value in reversed(others):
        result = select(options[value], value, result)
    return result
