"""Scalars that one piece of code leaves for a later one, packed so that they take few kernel arguments."""

from collections.abc import Callable
from typing import Final

from stannite.ir.buffer import Buffer, load
from stannite.ir.expr import INT, REAL, Expr, convert, wrap
from stannite.ir.rewrite import Rewriter
from stannite.ir.stmt import Alloc, Block, Stmt, Store

INTEGERS: Final = ".integers"  # ends the name of a table of them
# Readers are built before the number of entries is known. They only use constant indexes, all in range.
_UNBOUNDED: Final = wrap(2**31)


class Tables:
    """One shared buffer of reals and one of integers, filled by a `prepare` block."""

    def __init__(self, prefix: str) -> None:
        names = {REAL: f"{prefix}.reals", INT: prefix + INTEGERS}
        self._written = {kind: Buffer(name, kind, (_UNBOUNDED,)) for kind, name in names.items()}
        self._read = {kind: Buffer(name, kind, (_UNBOUNDED,), readonly=True) for kind, name in names.items()}
        self._counts = dict.fromkeys(names, 0)
        self._entries: dict[Expr, Expr] = {}

    @property
    def names(self) -> frozenset[str]:
        return frozenset(buffer.name for kind, buffer in self._written.items() if self._counts[kind])

    def export(self, value: Expr, emit: Callable[[Stmt], None]) -> Expr:
        """Emit the store of a value, once, and give the expression by which later code reads it."""
        if value not in self._entries:
            kind = REAL if value.kind is REAL else INT
            index = (wrap(self._counts[kind]),)
            self._counts[kind] += 1
            emit(Store(self._written[kind], index, convert(value, kind)))
            self._entries[value] = convert(load(self._read[kind], index), value.kind)
        return self._entries[value]

    def allocate(self, block: Block) -> Block:
        """The block that holds the stores, preceded by the tables at their final sizes."""
        sized = {
            buffer: Buffer(buffer.name, kind, (wrap(self._counts[kind]),))
            for kind, buffer in self._written.items()
            if self._counts[kind]
        }
        return (*map(Alloc, sized.values()), *Rewriter(buffers=sized).block(block))
