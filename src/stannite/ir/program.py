"""Whole programs, before and after they are cut into stages for a device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stannite.ir.buffer import Buffer
from stannite.ir.expr import Expr
from stannite.ir.stmt import Block, Dense, For, FunctionCall, walk


@dataclass(frozen=True, eq=False)
class Function:
    """A body that `FunctionCall` runs. It sees nothing but its buffers."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: Block


@dataclass(frozen=True, eq=False)
class Program:
    """`prepare` runs once for a data set, on the CPU. `body` then runs any number of times for each chain.

    Each chain has its own copy of the buffers in `state`; they start as zeros and keep their contents between
    runs. Every other external buffer is *shared*: the caller supplies it by name, or `prepare` allocates it
    at its top level and names it in `exports`. The body never writes a shared buffer.
    """

    prepare: Block = ()
    body: Block = ()
    state: tuple[Buffer, ...] = ()
    exports: frozenset[str] = frozenset()
    functions: tuple[Function, ...] = ()

    def with_each_block(self, change: Callable[[Block], Block], *, prepare: bool = True) -> "Program":
        functions = tuple(replace(function, body=change(function.body)) for function in self.functions)
        prepared = change(self.prepare) if prepare else self.prepare
        return replace(self, prepare=prepared, body=change(self.body), functions=functions)

    def with_derived_functions(self, suffix: str, derive: Callable[[Function], Function]) -> "Program":
        """Adds each function that is called by another's name with `suffix`, as `derive` makes it from that one."""
        functions = {function.name: function for function in self.functions}
        blocks = [self.prepare, self.body, *(function.body for function in self.functions)]

        def find(name: str) -> Function:
            if name not in functions:
                functions[name] = derive(find(name.removesuffix(suffix)))
                blocks.append(functions[name].body)
            return functions[name]

        for block in blocks:
            for stmt in walk(block):
                if isinstance(stmt, FunctionCall):
                    find(stmt.function)
        return replace(self, functions=tuple(functions.values()))


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a plan: a loop whose iterations, its *tasks*, are independent and may run at once.

    A task may hold one loop marked `shared` at its top level, whose iterations a team of work-items divides.
    That loop writes only its own elements, or adds to cells of the task; what precedes it writes only those
    cells. No stage reads an element that another of its tasks writes.

    A *cooperative* task has a whole work-group. It consists of arrays of constant size, which lie in local memory,
    of shared loops without sums, and of loops around those.

    A task *in rounds* is one loop of `items` iterations, between which a CPU's thread may turn to other chains.
    """

    loop: For
    # Guides for the launch, computed from shared buffers alone: the most tasks, and a task's usual share.
    tasks: Expr
    items: Expr
    heavy: bool = False  # it passes over the data: worth threads, or a kernel of its own
    on_host: bool = False  # only the CPU can run it well
    dense: Dense | None = None  # the one statement of a stage that a device's own routines run
    cooperative: bool = False
    in_rounds: bool = False
    joined: bool = (
        False  # each task needs only the same task of the stages that it is joined to, just before it
    )


@dataclass(frozen=True, eq=False)
class Plan:
    """A program whose body is a sequence of stages, which pass values to each other through `state`."""

    prepare: Block
    stages: tuple[Stage, ...]
    state: tuple[Buffer, ...]
    exports: frozenset[str] = frozenset()
    functions: tuple[Function, ...] = ()

    @property
    def program(self) -> Program:
        body = tuple(stage.loop for stage in self.stages)
        return Program(self.prepare, body, self.state, self.exports, self.functions)
