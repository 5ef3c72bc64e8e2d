"""The names under which a class's fields are stored, which stay when the class or its fields are renamed."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Schema(NamedTuple):
    """Turns an object into values that the codec takes, and back."""

    saved: Callable[[Any], Any]
    loaded: Callable[[Any], Any]


PLAIN = Schema(lambda value: value, lambda saved: saved)

#: For each class, the attribute behind each stored name. `tests/released/schemas.txt` pins the names.
RECORDS: dict[type, dict[str, str]] = {}


def record(kind: type, names: str, **parts: Schema) -> Schema:
    """`names` are the stored ones, written `stored=attribute` where they differ. `parts` go by stored name.

    A stored field that is no longer named is passed over, and one that an earlier file lacks takes its default.
    """
    fields = RECORDS[kind] = {name.partition("=")[0]: name.rpartition("=")[2] for name in names.split()}

    def saved(value: Any) -> dict[str, Any] | None:
        if value is None:
            return None
        return {name: parts.get(name, PLAIN).saved(getattr(value, field)) for name, field in fields.items()}

    def loaded(stored: dict[str, Any] | None) -> Any:
        if stored is None:
            return None
        known = fields.keys() & stored.keys()
        return kind(**{fields[name]: parts.get(name, PLAIN).loaded(stored[name]) for name in known})

    return Schema(saved, loaded)


def many(schema: Schema, container: Callable[[Iterable[Any]], Any] = tuple) -> Schema:
    return Schema(
        lambda values: list(map(schema.saved, values)), lambda saved: container(map(schema.loaded, saved))
    )
