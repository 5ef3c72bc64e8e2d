"""The IR as text, for tests and for debugging."""

from collections import Counter
from collections.abc import Iterable, Iterator

from stannite.ir import kernel
from stannite.ir.buffer import Buffer, Load
from stannite.ir.expr import Apply, Const, Expr, Var, nodes
from stannite.ir.stmt import (
    Accumulate,
    Alloc,
    Check,
    Dense,
    Emit,
    For,
    FunctionCall,
    If,
    Jvp,
    Let,
    Matrix,
    Pop,
    Push,
    Repeat,
    Stmt,
    Store,
)

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "lt": "<", "le": "<=", "eq": "=="}
_INFIX |= {"and": "&&", "or": "||"}
_LONGEST_REPEATED = 3  # a shared subexpression higher than this is printed once, under a name


def show(block: Iterable[Stmt]) -> str:
    return "\n".join(_Printer().block(block, ""))


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Expr | Buffer, str] = {}
        self.taken: Counter[str] = Counter()
        self.shared: dict[Expr, str] = {}

    def name(self, named: Var | Buffer) -> str:
        if named not in self.names:
            self.taken[named.name] += 1
            count = self.taken[named.name]
            self.names[named] = named.name if count == 1 else f"{named.name}.{count}"
        return self.names[named]

    def list(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(self.expr(expr) for expr in exprs)

    def place(self, buffer: Buffer, index: Iterable[Expr]) -> str:
        return f"{self.name(buffer)}[{self.list(index)}]"

    def matrix(self, operand: Matrix) -> str:
        text = self.name(operand.buffer) + "'" * operand.transposed
        return f"stop_gradient({text})" if operand.stop_gradient else text

    def expr(self, expr: Expr, nested: bool = False) -> str:
        match expr:
            case _ if expr in self.shared:
                return self.shared[expr]
            case Const(value):
                return repr(value)
            case Load(buffer, index):
                return self.place(buffer, index)
            case Apply(op, args) if symbol := _INFIX.get(op.name.removeprefix("int_")):
                text = f" {symbol} ".join(self.expr(arg, nested=True) for arg in args)
                return f"({text})" if nested else text
            case Apply(op, args):
                return f"{op.name}({self.list(args)})"
        assert isinstance(expr, Var)
        return self.name(expr)

    def block(self, block: Iterable[Stmt], indent: str) -> Iterator[str]:
        outer = dict(self.shared)
        for stmt in block:
            uses = Counter(arg for node in nodes(stmt.exprs) for arg in node.args)
            for node in sorted(uses, key=lambda node: node.height):
                if uses[node] > 1 and node.height > _LONGEST_REPEATED and node not in self.shared:
                    text = self.expr(node)
                    self.shared[node] = self.name(Var("%", node.kind))
                    yield f"{indent}where {self.shared[node]} is {text}"
            yield indent + self.header(stmt)
            for position, inner in enumerate(stmt.blocks):
                if position and inner:
                    yield f"{indent}else:"
                yield from self.block(inner, indent + "  ")
            if isinstance(stmt, Repeat):
                yield f"{indent}  again if {self.expr(stmt.again)}"
        self.shared = outer

    def header(self, stmt: Stmt) -> str:
        match stmt:
            case Let(var, value):
                return f"let {self.name(var)} = {self.expr(value)}"
            case Alloc(buffer):
                return f"{buffer.kind.value} {self.place(buffer, buffer.shape)}"
            case Store(buffer, index, value):
                return f"{self.place(buffer, index)} = {self.expr(value)}"
            case Accumulate(buffer, index, value):
                return f"{self.place(buffer, index)} += {self.expr(value)}"
            case Check(condition):
                return f"{'guard' if stmt.guard else 'check'} {self.expr(condition)}"
            case Emit(site, values):
                return f"emit {site.text!r} ({self.list(values)})"
            case kernel.Strided(index_var):
                start = f"from {self.expr(stmt.first)} by {self.expr(stmt.step)}"
                return f"for {self.name(index_var)} {start} below {self.expr(stmt.count)}:"
            case For(index_var):
                mode = "shared " if stmt.shared else "parallel " if stmt.parallel else ""
                return f"{mode}for {self.name(index_var)} below {self.expr(stmt.count)}:"
            case If(condition):
                return f"if {self.expr(condition)}:"
            case Jvp(direction):
                return f"jvp along {self.name(direction)}:"
            case FunctionCall(function, inputs, outputs):
                return f"call {function}({', '.join(map(self.name, inputs + outputs))})"
            case Dense(routine, result, operands):
                listed = ", ".join(map(self.matrix, operands))
                return (
                    f"{self.name(result)} {'+=' if stmt.accumulate else '='} {routine.name.lower()}({listed})"
                )
            case Push(value):
                return f"push {self.expr(value)}"
            case Pop(var):
                return f"pop {self.name(var)}"
            case kernel.Barrier(memory):
                return f"barrier for {memory.value} memory"
            case kernel.Prefetch():
                return "prefetch"
            case kernel.AtomicMax(previous, cell, value):
                return f"let {self.name(previous)} = atomic_max({self.place(cell, ())}, {self.expr(value)})"
            case kernel.TeamSum(parts, sums, log_width):
                return f"team sum of {sums} in local {self.name(parts)}, 2 ** {self.expr(log_width)} wide"
            case kernel.InChain(_, chain):
                return f"in {self.expr(chain)}:"
            case kernel.Try(_, failure):
                return f"try, or set {self.name(failure)}:"
            case kernel.Wide():
                return "wide:"
        return "repeat:"
