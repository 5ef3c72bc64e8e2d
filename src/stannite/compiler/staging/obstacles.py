"""What keeps a top-level statement off a device, in words for `explain`."""

from collections.abc import Collection
from typing import Final

from stannite.compiler.passes.inspection import Inspector
from stannite.compiler.staging.expansion import unsized_in
from stannite.compiler.staging.frame import SharedData, indivisible
from stannite.compiler.staging.scans import Scan, scan_of
from stannite.compiler.staging.segments import can_segment
from stannite.ir.expr import Var, known
from stannite.ir.stmt import (
    Alloc,
    Block,
    Check,
    Dense,
    Emit,
    For,
    FunctionCall,
    Pop,
    Push,
    Repeat,
    Severity,
    Stmt,
    walk,
)

_LARGEST_PRIVATE_ARRAY: Final = 1024


def _keeps_off_a_work_item(stmt: Stmt) -> str | None:
    match stmt:
        case Alloc(buffer) if known(buffer.size) is None or known(buffer.size) > _LARGEST_PRIVATE_ARRAY:
            return "it declares an array that is very large, or whose size depends on a parameter"
        case Dense():
            return "it has dense algebra inside a loop or a branch"
        case FunctionCall():
            return "it calls a recursive function"
        case Repeat(may_never_end=True):
            return "it has a loop that may never end, which a device could not stop; count its rounds"
        case Push() | Pop():
            return "its gradient needs the values of earlier iterations"
        case Check(site=site) if site.severity is Severity.FATAL:
            return "it calls `fatal_error`"
        case Emit(site) if site.severity is Severity.OUTPUT:
            return "it prints"
    return None


def _inner_obstacle(block: Block, but: Collection[Stmt] = ()) -> str | None:
    return next(filter(None, (_keeps_off_a_work_item(each) for each in walk(block) if each not in but)), None)


def grows(block: Block, bounded: frozenset[Var] = frozenset()) -> bool:
    """Whether the data decide how long it takes. `bounded` are the indexes of the loops of constant length around."""
    for stmt in block:
        if isinstance(stmt, Repeat | Dense) or (isinstance(stmt, For) and not stmt.count.free <= bounded):
            return True
        if any(
            grows(inner, bounded | {stmt.index} if isinstance(stmt, For) else bounded)
            for inner in stmt.blocks
        ):
            return True
    return False


def needs_host(block: Block) -> bool:
    """One work-item is far slower than a CPU, so it gets only work of constant size."""
    return grows(block) or _inner_obstacle(block) is not None


class Obstacles:
    def __init__(self, body: Block, shared: SharedData) -> None:
        self.shared = shared
        self.whole = indivisible(body, shared)
        self.inspector = Inspector(body, shared.state)

    def scan(self, stmt: Stmt) -> Scan | None:
        """If it is a recurrence that can be spread all the same."""
        is_free = isinstance(stmt, For) and stmt not in self.whole and not stmt.on_host
        return scan_of(stmt) if is_free and isinstance(stmt, For) and self.shared.decide(stmt.count) else None

    def to_spreading(self, stmt: Stmt) -> str | None:
        """Why it cannot be spread over a device's work-items, as a stage of its own."""
        if stmt in self.whole:
            return "it uses an array whose size depends on the parameters or on earlier statements"
        if isinstance(stmt, Dense):
            return "placement keeps it there" if stmt.on_host else None
        laid_out = [each for each in unsized_in(stmt) if self.inspector.sees(each, *each.buffer.shape)]
        if inner := _inner_obstacle((stmt,), but=laid_out):
            return inner
        if not isinstance(stmt, For | Repeat):
            return "it has a loop inside a branch"
        if not (isinstance(stmt, For) and stmt.parallel):
            return "its iterations depend on each other"
        if not self.shared.decide(stmt.count):
            return "its length is not known in advance"
        return "placement keeps it there" if stmt.on_host else None

    def to_device(self, stmt: Stmt) -> str | None:
        """Why a device cannot run it at all."""
        if not needs_host((stmt,)) or self.scan(stmt):
            return None
        if obstacle := self.to_spreading(stmt):
            return obstacle
        if isinstance(stmt, For) and not can_segment(stmt, self.shared, self.inspector):
            return "a parameter decides which elements it adds to"
        return None
