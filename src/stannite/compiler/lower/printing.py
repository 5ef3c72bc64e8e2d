"""The text of `print`, `reject` and `fatal_error`, as pieces that the host joins."""

from collections.abc import Sequence

from stannite.compiler.lower.storage import leaves, slot_types
from stannite.ir.builder import Builder
from stannite.ir.expr import Index
from stannite.ir.stmt import Severity
from stannite.language import types
from stannite.library.values import Record, Value, broadcast, shape_of

Item = str | tuple[types.Type, Value]


def emit_items(builder: Builder, items: Sequence[Item], severity: Severity) -> None:
    def text(piece: str) -> None:
        builder.emit(piece.replace("{", "{{").replace("}", "}}"), severity=severity)

    def emit(type_: types.Type, value: Value, index: Index = ()) -> None:
        """The part of a value that `index` selects."""
        if len(index) < types.rank(type_):
            text("[")
            with builder.loop(shape_of(leaves(value)[0])[len(index)]) as position:
                with builder.when(position > 0):
                    text(",")
                emit(type_, value, (*index, position))
            text("]")
        elif isinstance(value, Record):
            for number, slot in enumerate(zip(slot_types(type_), value.slots, strict=True)):
                text("," if number else "(")
                emit(*slot, index)
            text(")")
        else:
            builder.emit("{}", broadcast(value, index), severity=severity)

    for item in items:
        if isinstance(item, str):
            text(item)
        else:
            emit(*item)
