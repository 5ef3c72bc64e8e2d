"""Lowers statements. Jumps become flags and branches, since the IR has none."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stannite.compiler.lower.assignments import assign
from stannite.compiler.lower.context import Context
from stannite.compiler.lower.expressions import Expressions
from stannite.compiler.lower.outcomes import choose
from stannite.compiler.lower.printing import Item, emit_items
from stannite.compiler.lower.storage import (
    Place,
    Variable,
    leaf_types,
    leaves,
    map_leaves,
    unset,
)
from stannite.compiler.lower.syntax import Jump, always_jumps, assigned, furthest_jump
from stannite.compiler.lower.termination import surely_ends
from stannite.compiler.lower.truncation import truncate
from stannite.ir.expr import FALSE, ZERO, Const, Expr, Index, real, wrap
from stannite.ir.stmt import Severity, effects_of
from stannite.language import tree, types
from stannite.library.values import Tensor, Value, broadcast, each, reusable, shape_of, snapshot


class Statements(Expressions):
    def statements(self, context: Context, stmts: Sequence[tree.Stmt]) -> None:
        """Declarations go into `context.scope`."""
        for position, stmt in enumerate(stmts):
            if not context.jumps or furthest_jump(stmt) is Jump.NONE:
                self.statement(context, stmt)
                continue
            rest = tuple(stmts[position + 1 :])
            if isinstance(stmt, tree.If) and always_jumps(stmt.then):
                # What follows is the other branch, so no flag need be tested.
                otherwise = rest if stmt.otherwise is None else (stmt.otherwise, *rest)
                self.statement(context, replace(stmt, otherwise=tree.Block(otherwise, span=stmt.span)))
                return
            self.statement(context, stmt)
            if rest and not always_jumps(stmt):
                with context.builder.when(context.jumps[-1].get().eq(Jump.NONE)):
                    self.statements(context, rest)
            return

    def statement(self, context: Context, stmt: tree.Stmt) -> None:
        if context.unit.latest and isinstance(stmt, tree.While | tree.For | tree.ForEach):
            context.forget(assigned(stmt))
        with context.at(stmt.span):
            self._statement(context, stmt)

    def _statement(self, context: Context, stmt: tree.Stmt) -> None:
        builder = context.builder
        match stmt:
            case tree.Declaration():
                self.declare(context, stmt, self.shapes(context, stmt))
            case tree.Assign():
                assign(self, context, stmt)
            case tree.TargetIncrement(value) | tree.JacobianIncrement(value):
                term = self.leaf(context, value)
                with each(builder, shape_of(term)) as index:
                    if isinstance(stmt, tree.TargetIncrement) or context.unit.jacobian:
                        context.increment(real(broadcast(term, index)), index)
            case tree.Tilde(truncation=truncation, density=density):
                assert density is not None
                context.increment(self.scalar(context, density))
                if truncation:
                    truncate(self, context, stmt, truncation)
            case tree.CallStatement(call):
                self.value(context, call)
            case tree.Print(items):
                emit_items(builder, [*self._items(context, items), "\n"], Severity.OUTPUT)
            case tree.Reject(items) | tree.FatalError(items):
                emit_items(builder, self._items(context, items), Severity.REASON)
                severity = Severity.REJECT if isinstance(stmt, tree.Reject) else Severity.FATAL
                builder.check(FALSE, "", severity=severity)
            case tree.Return(value):
                if value is not None:
                    assert context.give
                    context.give(context, self.value(context, value))
                for flag in context.jumps:
                    flag.set(Jump.RETURN.value)
            case tree.Break() | tree.Continue():
                context.jumps[-1].set(furthest_jump(stmt).value)
            case tree.If(condition, then, otherwise):
                self._branch(context, self.truth(context, condition), then, otherwise)
            case tree.While(condition, body):
                with builder.repeat(may_never_end=not surely_ends(stmt)) as repetition:
                    again = builder.cell(0, "again")
                    with builder.when(self.truth(context, condition)):
                        again.set(self._iteration(context.nested(), body))
                    repetition.again = again.get().ne(0)
            case tree.For():
                self._for(context, stmt)
            case tree.ForEach():
                self._for_each(context, stmt)
            case tree.Block() | tree.Profile():
                self.statements(context.nested(), stmt.statements)

    def _items(self, context: Context, items: Sequence[str | tree.Expr]) -> list[Item]:
        return [item if isinstance(item, str) else (item.type, self.value(context, item)) for item in items]

    def _branch(
        self, context: Context, condition: Expr, then: tree.Stmt, otherwise: tree.Stmt | None
    ) -> None:
        if isinstance(condition, Const):
            if taken := then if condition.value else otherwise:
                self.statement(context.nested(), taken)
            return
        with context.builder.when(condition):
            self.statement(context.nested(), then)
        if otherwise:
            with context.builder.otherwise():
                self.statement(context.nested(), otherwise)

    def _iteration(self, context: Context, body: tree.Stmt) -> Expr:
        """Whether the loop goes on."""
        flag = context.builder.cell(Jump.NONE.value, "jump") if furthest_jump(body) else None
        self.statements(replace(context, jumps=(*context.jumps, flag)) if flag else context, [body])
        return flag.get() < Jump.BREAK.value if flag else wrap(True)

    def _loop(
        self,
        context: Context,
        count: Expr,
        name: str,
        item: Callable[[Expr], Value],
        body: tree.Stmt,
        recount: Callable[[], Expr] | None = None,
    ) -> None:
        """`recount` gives the count anew after each round."""
        builder = context.builder
        outer = builder.context

        def iteration(index: Expr) -> Expr:
            value = item(index)
            if isinstance(value, Expr):
                builder.context = (*outer, (name, value))
            return self._iteration(replace(context, scope={**context.scope, name: value}), body)

        if furthest_jump(body) < Jump.BREAK and not recount:
            with builder.loop(count) as index:
                iteration(index)
        else:
            counter = builder.cell(0, name)
            with builder.when(count > 0), builder.repeat(may_never_end=bool(recount)) as repetition:
                position = counter.get()
                counter.set(position + 1)
                goes_on = iteration(position)
                if recount:
                    count = choose(builder, goes_on, recount, lambda: ZERO)
                repetition.again = goes_on & (position + 1 < count)
        builder.context = outer

    def _for(self, context: Context, stmt: tree.For) -> None:
        """As in Stan, a body that changes the upper end changes the number of rounds."""
        first = self.scalar(context, stmt.lower)

        def count() -> Expr:
            return self.scalar(context, stmt.upper) - first + 1

        with context.builder.capture() as counting:
            rounds = count()
        context.builder.append(*counting)
        # By what is read and not by what is named, since assigning to `v` leaves `size(v)` as it is.
        read = effects_of(counting).uses
        moves = read and not read.isdisjoint(context.buffers_of(assigned(stmt.body)))
        self._loop(context, rounds, stmt.variable, lambda i: first + i, stmt.body, count if moves else None)

    def _for_each(self, context: Context, stmt: tree.ForEach) -> None:
        type_ = stmt.container.type
        whole = map_leaves(
            type_, lambda _, leaf: reusable(context.builder, leaf), self.value(context, stmt.container)
        )
        first = leaves(whole)[0]
        assert isinstance(first, Tensor)
        if isinstance(type_, types.ArrayType):
            element = type_.element
            count = first.shape[0]

            def item(index: Expr) -> Value:
                return map_leaves(element, lambda _, leaf: snapshot(context.builder, leaf.part(index)), whole)
        else:
            count, rows = first.size, first.shape[0]

            def item(index: Expr) -> Value:
                at = (index % rows, index // rows) if type_ in types.MATRICES else (index,)
                return map_leaves(types.scalar_of(type_), lambda _, leaf: leaf[at], whole)

        self._loop(context, count, stmt.variable, item, stmt.body)

    def shapes(self, context: Context, declaration: tree.Declaration) -> list[Index]:
        """The declared shape of each leaf."""

        def size(node: tree.Expr) -> Expr:
            value = self.scalar(context, node)
            with context.at(node.span):
                text = f"`{declaration.name}` is declared with the size {{}}, which is negative"
                context.builder.check(value >= 0, text, value, guard=True)
            return value

        def of(sized: tree.SizedType) -> list[Index]:
            if isinstance(sized, tree.SizedTuple):
                return [shape for slot in sized.elements for shape in of(slot)]
            sizes = tuple([size(node) for node in sized.sizes])
            return (
                [sizes + inner for inner in of(sized.element)]
                if isinstance(sized, tree.SizedArray)
                else [sizes] * len(leaf_types(sized.type))
            )

        return of(declaration.sized_type)

    def declare(self, context: Context, declaration: tree.Declaration, shapes: Sequence[Index]) -> None:
        name = declaration.name
        initial = None if declaration.initial is None else self.value(context, declaration.initial)
        if isinstance(initial, Expr) and name not in context.reassigned:
            context.scope[name] = initial
            return
        variable = context.scope[name] = Variable.allocate(context.builder, name, declaration.type, shapes)
        if initial is not None:
            variable.write(context.builder, initial)
            context.remember(variable, initial, settled=name not in context.reassigned)
            return
        for buffer in variable.buffers:
            Place.whole(buffer).write(context.builder, wrap(unset(buffer.kind)), name)
