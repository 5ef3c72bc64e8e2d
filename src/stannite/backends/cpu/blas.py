"""Dense algebra on the CPU: calls of the BLAS and LAPACK that come with SciPy, straight from compiled code."""

import ctypes
from functools import cache
from typing import Final

import llvmlite.binding as llvm

from stannite.backends.cpu import offload
from stannite.ir.buffer import Buffer, load
from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import NAN
from stannite.ir.expr import INT, ONE, Expr, Operand, maximum, select
from stannite.ir.rewrite import flat_map
from stannite.ir.stmt import Alloc, Block, Dense, FunctionCall, Matrix, Routine, Stmt

PREFIX: Final = "stannite_"  # of the symbols, so that no other library's are taken for them
_BLAS: Final = ("dgemm", "dsyrk", "dtrmm", "dtrmv", "dtrsm", "dtrsv")
_LAPACK: Final = ("dpotrf", "dtrtri", "dlauum")


def with_calls(block: Block, *, offloading: bool = False) -> Block:
    """The same block with no `Dense` statement."""

    def as_calls(stmt: Stmt) -> Block:
        if not isinstance(stmt, Dense):
            return (stmt,)
        calls = _Calls(stmt)
        if not offloading:
            calls.run()
            return calls.builder.finish()
        with calls.builder.when(~calls.offload()):
            calls.run()
        return calls.builder.finish()

    return flat_map(block, as_calls)


class _Calls:
    def __init__(self, stmt: Dense) -> None:
        self.stmt = stmt
        self.builder = Builder()

    def call(self, name: str, *arguments: Buffer | Operand | str) -> None:
        """Fortran takes everything by address, and after a matrix the distance between its columns."""
        addresses = []
        for argument in arguments:
            if isinstance(argument, Buffer):
                addresses.append(argument)
            elif isinstance(argument, float):
                addresses.append(self.builder.cell(argument).buffer)
            else:
                addresses.append(self.integer(ord(argument) if isinstance(argument, str) else argument))
        self.builder.append(FunctionCall(PREFIX + name, (), tuple(addresses), external=True))

    def integer(self, value: Operand) -> Buffer:
        """SciPy's integers have 32 or 64 bits, by its build. On a little-endian processor, this serves as both."""
        self.builder.append(Alloc(cell := Buffer("argument", INT)))
        Array(self.builder, cell)[()] = maximum(value, 0)
        return cell

    def offload(self) -> Expr:
        """Whether the work is done."""
        entries = offload.describe(self.stmt)
        description = self.builder.array([len(entries)], INT)
        for position, entry in enumerate(entries):
            description[position] = entry
        first, *_, last = [each.buffer for each in (self.stmt.operands[0], *self.stmt.operands)]
        self.call("offload", description.buffer, self.stmt.result, first, last)
        return description[0].ne(0)

    def fill(self, target: Buffer, source: Matrix, *, triangle: bool = False, add: bool = False) -> None:
        array = Array(self.builder, target)
        with self.builder.loop(target.shape[1]) as j, self.builder.loop(target.shape[0], parallel=True) as i:
            element = load(source.buffer, (j, i) if source.transposed else (i, j))
            (array.add_at if add else array.__setitem__)(
                (i, j), select(j <= i, element, 0.0) if triangle else element
            )

    def run(self) -> None:
        stmt, result = self.stmt, self.stmt.result
        first = stmt.operands[0]
        if stmt.routine is Routine.PRODUCT:
            self.product(*stmt.operands)
        elif stmt.routine is Routine.SOLVE:
            self.triangular("s", "L", first, stmt.operands[1], result)
        else:
            self.fill(result, first, triangle=True)
            status = self.integer(0)
            options = ("dpotrf", "L") if stmt.routine is Routine.CHOLESKY else ("dtrtri", "L", "N")
            self.call(*options, result.shape[0], *_placed(result), status)
            failed = Array(self.builder, status)[()] - 1
            with self.builder.when(failed >= 0):
                Array(self.builder, result)[failed, failed] = NAN

    def triangular(self, action: str, side: str, triangle: Matrix, other: Matrix, result: Buffer) -> None:
        """Solves ("s") or multiplies ("m"), with the triangle on the left ("L") or the right."""
        self.fill(result, other)
        form = ("L", _form(triangle), "N")
        if side == "L" and result.shape[1] is ONE:
            self.call(f"dtr{action}v", *form, result.shape[0], *_placed(triangle.buffer), result, 1)
        else:
            self.call(
                f"dtr{action}m", side, *form, *result.shape, 1.0, *_placed(triangle.buffer), *_placed(result)
            )

    def product(self, left: Matrix, right: Matrix) -> None:
        stmt, result = self.stmt, self.stmt.result
        (rows, inner), old = left.shape, float(stmt.accumulate)
        is_gram = stmt.lower_only and (left.buffer, left.transposed) == (right.buffer, not right.transposed)
        if is_gram and left.lower and left.transposed and not stmt.accumulate:
            self.fill(result, right)
            self.call("dlauum", "L", rows, *_placed(result), self.integer(0))
        elif is_gram:
            self.call(
                "dsyrk", "L", _form(left), rows, inner, 1.0, *_placed(left.buffer), old, *_placed(result)
            )
        elif left.lower or right.lower:
            target = self.builder.array(result.shape).buffer if stmt.accumulate else result
            self.triangular("m", *(("L", left, right) if left.lower else ("R", right, left)), target)
            if stmt.accumulate:
                self.fill(result, Matrix(target), add=True)
        else:
            matrices = (*_placed(left.buffer), *_placed(right.buffer), old, *_placed(result))
            self.call("dgemm", _form(left), _form(right), *result.shape, inner, 1.0, *matrices)


def _form(operand: Matrix) -> str:
    return "T" if operand.transposed else "N"


def _placed(buffer: Buffer) -> tuple[Buffer, Expr]:
    return buffer, maximum(buffer.shape[0], 1)


@cache
def link() -> None:
    """Makes the routines known to compiled code."""
    from scipy.linalg import cython_blas, cython_lapack

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for module, names in ((cython_blas, _BLAS), (cython_lapack, _LAPACK)):
        for name in names:
            capsule = module.__pyx_capi__[name]
            llvm.add_symbol(PREFIX + name, pointer_in(capsule, name_of(capsule)))
    llvm.add_symbol(f"{PREFIX}offload", ctypes.cast(offload.callback, ctypes.c_void_p).value)
