"""The text of one LLVM function as it is being written."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from stannite.backends.cpu.abi import Context


class Text:
    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations  # of the whole module, by name
        self.entry: list[str] = []  # stack slots and buffer addresses
        self.lines: list[str] = []
        self._numbers = count()

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def value(self, instruction: str) -> str:
        self.lines.append(f"{(name := self.name())} = {instruction}")
        return name

    def at_entry(self, instruction: str) -> str:
        self.entry.append(f"{(name := self.name())} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Calls a function from outside the module; each argument is a type and a value."""
        self.declarations[function] = f"declare {result} @{function}({', '.join(t for t, _ in arguments)})"
        call = f"call {result} @{function}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.do(call)
            return ""
        return self.value(call)

    @contextmanager
    def when(self, condition: str, *, rarely: bool = False) -> Iterator[None]:
        then, after = self.name("b"), self.name("b")
        self.do(f"br i1 {condition}, label %{then}, label %{after}{', !prof !0' if rarely else ''}")
        self.label(then)
        yield
        self.do(f"br label %{after}")
        self.label(after)

    @contextmanager
    def counting(self, rounds: str, step: int = 1) -> Iterator[str]:
        before, body, latch, after = (self.name("b") for _ in range(4))
        counter, following = self.name(), self.name()
        self.do(f"br label %{before}")
        self.label(before)
        self.do(f"br i1 {self.value(f'icmp sgt i64 {rounds}, 0')}, label %{body}, label %{after}")
        self.label(body)
        self.do(f"{counter} = phi i64 [0, %{before}], [{following}, %{latch}]")
        yield counter
        self.do(f"br label %{latch}")
        self.label(latch)
        self.do(f"{following} = add nuw nsw i64 {counter}, {step}")
        self.do(f"br i1 {self.value(f'icmp slt i64 {following}, {rounds}')}, label %{body}, label %{after}")
        self.label(after)

    def leave(self, status: object) -> None:
        self.do(f"ret i32 {status}")
        self.label(self.name("b"))

    def leave_if(self, condition: str, status: object) -> None:
        with self.when(condition, rarely=True):
            self.leave(status)

    def word(self, field: Context) -> str:
        return self.value(f"getelementptr i64, ptr %context, i64 {field.value}")

    def pointer(self, field: Context) -> str:
        return self.value(f"load ptr, ptr {self.word(field)}")

    def function(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self.entry, *self.lines, "}"])
