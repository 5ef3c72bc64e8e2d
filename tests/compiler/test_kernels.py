"""The kernel IR: what it prints, and the races and hangs that its verifier refuses."""

from dataclasses import replace

import pytest

from stannite.compiler.kernels.plan import plan_kernels
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.expr import INT, REAL, ZERO, wrap
from stannite.ir.kernel import CHAIN, GROUP, ITEM, Barrier, InChain, Memory, TeamSum, Try
from stannite.ir.printer import show
from stannite.ir.program import Plan
from stannite.ir.stmt import Alloc, Check, If, Repeat, Site, Store
from stannite.ir.verify import verify_kernel
from stannite.support.errors import InternalError

TOTAL = Buffer("total", REAL)
ROWS = Buffer("rows", REAL, (wrap(1000),), readonly=True)
FLAG = Buffer("flag", INT)
BARRIER = Barrier(Memory.LOCAL)
CHECK = Check(GROUP < 3, Site("too many"))


@pytest.fixture(scope="module")
def kernel():
    builder, stages = Builder(), []
    with builder.stage(stages):
        total = builder.cell(0.0, "sum")
        with builder.loop(1000, shared=True) as row:
            total.add(load(ROWS, [row]))
        Array(builder, TOTAL)[()] = total.get()
    (kernel,) = plan_kernels(Plan((), tuple(stages), (TOTAL,))).steps
    return kernel


def test_a_team_divides_the_rows_and_adds_up_in_local_memory(kernel):
    lines = iter(line.strip() for line in show(kernel.body).splitlines())
    in_order = [
        "in chain:",
        "barrier for global memory",
        "for i.2 from lane by width below 1000:",
        "sum[] += rows[i.2]",
        "parts[item, 0] = sum[]",
        "team sum of 1 in local parts, 2 ** log_width wide",
        "let parts.2 = parts[item, 0]",
    ]
    assert [line for line in in_order if line not in lines] == []


@pytest.mark.parametrize(
    "body",
    [
        (If(ITEM < 1, (BARRIER,)),),
        (Alloc(FLAG), Store(FLAG, (), ZERO), Try((BARRIER,), FLAG)),
        (
            Alloc(FLAG),
            Store(FLAG, (), ZERO),
            If(ITEM < 1, (Store(FLAG, (), wrap(1)),)),
            If(load(FLAG) < 1, (BARRIER,)),
        ),
        (
            Alloc(FLAG),
            Store(FLAG, (), ZERO),
            Repeat((If(load(FLAG) < 1, (BARRIER,)), Store(FLAG, (), ITEM)), GROUP < 1),
        ),
    ],
    ids=["in a branch", "after a failed check", "by a private cell", "in a later round"],
)
def test_a_barrier_that_some_work_items_miss_is_refused(kernel, body):
    with pytest.raises(InternalError, match="only some work-items"):
        verify_kernel(replace(kernel, body=body))


def test_teams_have_one_width_and_work_groups_may_differ(kernel):
    verify_kernel(replace(kernel, body=(If(GROUP < 1, (TeamSum(kernel.parts, 1, GROUP),)),)))
    with pytest.raises(InternalError, match="only some work-items"):
        verify_kernel(replace(kernel, body=(TeamSum(kernel.parts, 1, ITEM),)))


def test_state_belongs_to_a_chain_and_data_to_none(kernel):
    store = Store(TOTAL, (), load(ROWS, [ITEM]))
    verify_kernel(replace(kernel, body=(InChain((store,), CHAIN),)))
    with pytest.raises(InternalError, match="`total` is used outside any chain"):
        verify_kernel(replace(kernel, body=(store,)))
    with pytest.raises(InternalError, match="`rows` is shared, yet written"):
        verify_kernel(replace(kernel, body=(InChain((Store(ROWS, (ITEM,), wrap(0.0)),), CHAIN),)))


def test_a_check_needs_a_block_to_leave(kernel):
    with pytest.raises(InternalError, match="no block to leave"):
        verify_kernel(replace(kernel, body=(CHECK,)))
