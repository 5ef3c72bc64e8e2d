"""Whole programs, before and after they are cut into stages for a device."""

from dataclasses import dataclass

from stannite.ir.buffer import Buffer
from stannite.ir.expr import Expr
from stannite.ir.stmt import Block, Dense, For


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


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a plan: a loop whose iterations, its *tasks*, are independent and may run at once.

    A task may hold one loop marked `shared` at its top level, whose iterations a team of work-items divides.
    That loop writes only its own elements, or adds to cells of the task; what precedes it writes only those
    cells. No stage reads an element that another of its tasks writes.
    """

    loop: For
    # Guides for the launch, computed from shared buffers alone: the most tasks, and a task's usual share.
    tasks: Expr
    items: Expr
    heavy: bool = False  # it passes over the data: worth threads, or a kernel of its own
    on_host: bool = False  # only the CPU can run it well
    dense: Dense | None = None  # the one statement of a stage that a device's own routines run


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
