"""The verifier refuses broken IR, and names the pass that made it."""

import pytest

from stannite.ir.buffer import Buffer, load
from stannite.ir.derivatives import seed, tangent
from stannite.ir.expr import INT, ONE, REAL, TRUE, ZERO, Var, real, wrap
from stannite.ir.program import Program
from stannite.ir.stmt import Alloc, Check, For, FunctionCall, If, Jvp, Let, Site, Store
from stannite.ir.verify import verify
from stannite.support.errors import InternalError

OUT = Buffer("out", REAL)
ROWS = Buffer("rows", REAL, (wrap(3),))
X, INDEX = Var("x", REAL), Var("i", INT, wrap(3))
DIRECTION = Var("direction", INT)
DEFINE = Let(X, real(1.0))

BROKEN = {
    "`x` is used outside its scope": (If(TRUE, (DEFINE,)), Store(OUT, (), X)),
    "`i` is used outside its scope": (For(INDEX, ()), Store(OUT, (), real(INDEX))),
    "`rows` is used outside its scope": (Store(ROWS, (ZERO,), real(1.0)), Alloc(ROWS)),
    "`x` is defined twice": (DEFINE, DEFINE),
    "`x` gets a value of another kind": (Let(X, ONE),),
    "`out` gets a value of another kind": (Store(OUT, (), ONE),),
    "`rows` is shared, yet written": (Store(ROWS, (ZERO,), real(1.0)),),
    "`rows` is read at the wrong rank": (Store(OUT, (), load(ROWS)),),
    "`rows` is written at a malformed index": (Alloc(ROWS), Store(ROWS, (real(0.0),), real(1.0))),
    "a branch has no truth value": (If(ONE, ()),),
    "a check reports more values than it shows": (Check(TRUE, Site("no room"), (ONE,)),),
    "`direction` is used outside its scope": (Jvp(DIRECTION, ()), Store(OUT, (), tangent(1.0, DIRECTION))),
    "a `seed` belongs to no `jvp`": (For(INDEX, (Store(OUT, (), seed(1.0, 1.0, INDEX)),)),),
    "the call of f does not match a function": (FunctionCall("f", (), ()),),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_ir_is_refused(fault):
    sound = Program(body=(DEFINE, For(INDEX, (Store(OUT, (), X * load(ROWS, [INDEX])),))), state=(OUT,))
    verify(sound, "lower")
    with pytest.raises(InternalError, match=f"after `fuse`: {fault}"):
        verify(Program(body=BROKEN[fault], state=(OUT,)), "fuse", sound)
