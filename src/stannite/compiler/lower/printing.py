"""The text of `print`, `reject` and `fatal_error`, as pieces that the host joins."""

from collections.abc import Sequence

from stannite.ir.builder import Builder
from stannite.ir.stmt import Severity
from stannite.library.values import Record, Tensor, Value


def emit_items(builder: Builder, items: Sequence[str | Value], severity: Severity) -> None:
    def emit(item: str | Value) -> None:
        if isinstance(item, str):
            builder.emit(item.replace("{", "{{").replace("}", "}}"), severity=severity)
        elif isinstance(item, Record):
            for position, slot in enumerate(item.slots):
                emit("," if position else "(")
                emit(slot)
            emit(")")
        elif isinstance(item, Tensor):
            emit("[")
            with builder.loop(item.shape[0]) as index:
                with builder.when(index > 0):
                    emit(",")
                emit(item.part(index))
            emit("]")
        else:
            builder.emit("{}", item, severity=severity)

    for item in items:
        emit(item)
