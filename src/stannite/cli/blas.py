"""The command that compares BLAS libraries."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

from typer import Argument, Option

import stannite as st
from stannite.cli.output import show_warning

if TYPE_CHECKING:
    from stannite.blas.library import Library

_SIZES: Final = (64, 128, 256, 512, 1024, 2048, 4096)
_ROW: Final = "{:<8} {:<9} {:<9} {:<9} {:>6} {:>10} {:>15} {:>8}"


def blas(
    file: Annotated[Path | None, Argument(help="Where --plot draws. The default is blas.png.")] = None,
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="NAMES", help="numpy, fortran, cblas, naive, opencl or clblast."),
    ] = None,
    precisions: Annotated[
        list[str] | None, Option("--precision", metavar="NAMES", help="double or single.")
    ] = None,
    operations: Annotated[
        list[str] | None, Option("--operation", metavar="NAMES", help="gemm or crossprod.")
    ] = None,
    sizes: Annotated[
        list[str] | None, Option("--size", "--sizes", metavar="NUMBERS", help="Rows and columns.")
    ] = None,
    processor: Annotated[str | None, Option(help="cpu, gpu, or an id from `stannite devices`.")] = None,
    seconds: Annotated[float, Option(help="Skip sizes at which one product would take longer.")] = 1.0,
    plot: Annotated[bool, Option("--plot", help="Draw the results into FILE.")] = False,
) -> None:
    """Compare the speed and the error of matrix products among BLAS libraries.

    Types, precisions, operations and sizes take several values, with commas. The default is all that there are.
    """
    from stannite.blas import comparison

    if file and not plot:
        raise st.DataError(f"Nothing would be drawn into {str(file)!r}.", hint="Add `--plot`.")
    picture = _picture(file or Path("blas.png")) if plot else None
    chosen = _values(operations) or comparison.OPERATIONS
    if unknown := [each for each in chosen if each not in comparison.OPERATIONS]:
        raise st.DataError(f"`--operation` must be gemm or crossprod, not {unknown[0]!r}.")
    sides = sorted({_size(each) for each in _values(sizes)} or _SIZES)
    libraries = _libraries(_values(types), processor, _values(precisions))
    for name in dict.fromkeys(each.device_name for each in libraries):
        here = dict.fromkeys(each.type for each in libraries if each.device_name == name)
        print(f"On {name}: {', '.join(here)}")
    print(
        _ROW.format(
            "type", "processor", "precision", "operation", "size", "GFLOPS", "with transfers", "error"
        )
    )
    measurements = []
    for operation in chosen:
        for library in libraries:
            names, left = (library.type, library.processor, library.precision, operation), list(sides)
            for each in comparison.measure(library, operation, sides, seconds):
                figures = (f"{each.resident:,.2f}", f"{each.whole:,.2f}", f"{each.error:.1e}")
                print(_ROW.format(*names, left.pop(0), *figures), flush=True)
                measurements.append(each)
            if left:
                print(_ROW.format(*names, f"{left[0]}+", "too slow", "", "").rstrip())
    if picture:
        from stannite.blas.plot import draw
        from stannite.results.files import replacing

        with replacing(picture) as stream:
            draw(measurements).savefig(stream, format=picture.suffix[1:].lower(), dpi=130)
        print(f"Drew {picture}.", file=sys.stderr)


def _values(given: list[str] | None) -> list[str]:
    return list(dict.fromkeys(value.strip().lower() for each in given or () for value in each.split(",")))


def _size(text: str) -> int:
    from stannite.backends import memory

    if not text.isdecimal() or not int(text):
        raise st.DataError(f"`--size` must be a positive whole number, not {text!r}.")
    # Two operands and two results, in double precision.
    if 4 * 8 * int(text) ** 2 > memory.total_bytes():
        raise st.DataError(f"Matrices of size {text} do not fit in this machine's memory.")
    return int(text)


def _picture(path: Path) -> Path:
    from matplotlib.backend_bases import FigureCanvasBase

    from stannite.results import files

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise st.DataError(
            f"{str(path)!r} is not the name of a picture.", hint="End it in .png, .svg or .pdf."
        )
    files.require_writable(path)
    return path


def _libraries(types: list[str], processor: str | None, precisions: list[str]) -> list["Library"]:
    """A type that was not asked for by name may be absent, and so may a precision."""
    from stannite.blas.library import PRECISIONS, TYPES, lib

    libraries: list[Library] = []
    absent: dict[str, st.DeviceError] = {}
    for name in types or TYPES:
        for precision in precisions or PRECISIONS:
            try:
                libraries.append(lib(name, processor, precision))
            except st.DeviceError as error:
                if (types and (precisions or precision == "single")) or precision not in PRECISIONS:
                    raise
                absent[name] = error
    if not libraries:
        raise absent["opencl"]
    for name, reason in absent.items():
        show_warning(f"{name} is left out. {reason}")
    return libraries
