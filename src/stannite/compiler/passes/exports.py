"""Code and shared buffers that a pass adds to a program's `prepare`."""

from dataclasses import replace

from stannite.ir.buffer import Buffer
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import Const, Expr
from stannite.ir.program import Program
from stannite.ir.stmt import Alloc
from stannite.ir.table import Tables


class Exports:
    def __init__(self, prefix: str) -> None:
        """`prefix` sets the names of the new shared buffers apart."""
        self.prefix = prefix
        self.builder = Builder()
        self.tables = Tables(prefix)
        self.exports: set[str] = set()

    def export(self, like: Buffer) -> Array:
        """A new shared buffer of the same kind and shape."""
        buffer = Buffer(f"{self.prefix}:{len(self.exports)}", like.kind, like.shape, narrow=like.narrow)
        self.exports.add(buffer.name)
        self.builder.append(Alloc(buffer))
        return Array(self.builder, buffer)

    def once(self, value: Expr) -> Expr:
        """A scalar that is worked out here, and not by each work-item."""
        return value if isinstance(value, Const) else self.tables.export(value, self.builder.append)

    def added_to(self, program: Program) -> Program:
        prepare = program.prepare + self.tables.allocate(self.builder.finish())
        return replace(program, prepare=prepare, exports=program.exports | self.exports | self.tables.names)
