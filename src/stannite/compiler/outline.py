"""What `explain` needs to know of a plan, in a form that the cache can hold."""

from typing import Any

from stannite.ir.expr import known
from stannite.ir.program import Plan
from stannite.ir.stmt import Block, Dense, For, Repeat, walk
from stannite.support.errors import Span


def describe_line(span: Span) -> str:
    return f"line {span.line}: {span.line_text.strip()}"


def source_lines(block: Block, *, growing: bool = False) -> list[str]:
    """Those of its loops and dense operations; with `growing`, only where the data decide how long they take."""
    loops = [stmt for stmt in walk(block) if isinstance(stmt, For | Repeat | Dense)]
    spans = [
        span
        for loop in loops
        if not (growing and isinstance(loop, For) and known(loop.count) is not None)
        for span in loop.spans
    ]
    return list(
        dict.fromkeys(map(describe_line, sorted(spans, key=lambda span: (span.source.name, span.start))))
    )


def outline(plan: Plan) -> list[dict[str, Any]]:
    return [
        {
            "lines": source_lines((stage.loop,)),
            "growing": source_lines((stage.loop,), growing=True),
            "heavy": stage.heavy,
            "on_host": stage.on_host,
        }
        for stage in plan.stages
    ]
