"""Writes draws in Stan's CSV format, with the comments that its readers look for. No digit is lost."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.results.contents import APPROXIMATIONS, FIXED_PARAM, NUTS, Contents, variables_of
from stannite.results.csv_files import STATISTIC_COLUMNS, spell_column
from stannite.results.draws import shape_of
from stannite.results.files import FilePath, local_path, replacing, unused_path
from stannite.support.errors import DataError, warn
from stannite.version import VERSION

_BLOCK_VALUES: Final = 2**18
_PARTIAL: Final = "# partial = true"


def chain_paths(folder: FilePath, name: str, chains: int) -> list[Path]:
    """Makes the folder if need be."""
    place = _made(local_path(folder))
    *paths, beyond = (place / f"{name}_{chain + 1}.csv" for chain in range(chains + 1))
    if beyond.exists():
        warn(
            f"{beyond} is left from a run with more chains. Delete it, or it may be read with the new files."
        )
    return paths


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Cannot make the folder {str(folder)!r}: {error.strerror}.") from None
    return folder


def write_chains(paths: list[Path], contents: Contents) -> list[Path]:
    """The paths that were written: a partial fit goes to a new folder rather than replace a whole one."""
    is_diverted = contents["info"].partial and any(map(_is_whole, paths))
    if is_diverted:
        folder = _made(unused_path(paths[0].parent, "partial"))
        paths = [folder / path.name for path in paths]
    columns = _Columns(contents)
    _write({path: _chain_lines(contents, columns, chain) for chain, path in enumerate(paths)})
    if is_diverted:
        warn(
            f"This fit is partial, so it is saved in {str(folder)!r}, and the earlier files are left as they were."
        )
    return paths


def _is_whole(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return f"{_PARTIAL}\n" not in takewhile(lambda line: line.startswith("#"), file)
    return True


def write_mode(path: Path, contents: Contents, *, converged: bool, jacobian: bool) -> None:
    columns = _Columns(contents)
    settings = {"method": "optimize", "algorithm": contents["info"].algorithm, "jacobian": jacobian}
    rows = columns.rows([contents["statistics"]["lp"]], contents["variables"], 0)
    heading = _heading(contents, settings | {"converged": converged}, 0)
    _write({path: [*heading, ",".join(["lp__", *columns.names]), *rows]})


def _write(files: Mapping[Path, Iterable[str]]) -> None:
    """None takes its place until all are written, so a full disk leaves no mixture of two runs."""
    with ExitStack() as stack:
        for path, lines in files.items():
            with stack.enter_context(replacing(path, synced=False)) as file:
                file.writelines(f"{line}\n".encode() for line in lines)


class _Columns:
    def __init__(self, contents: Contents) -> None:
        entries = []
        stems: dict[str, int] = {}
        taken = set(contents["variables"])
        for variable in variables_of(contents):
            axes = contents.get("outer_axes", {}).get(variable.name, ())
            stem, *slots = variable.name.split(".") if axes else [_plain_name(variable.name, taken)]
            place = stems.setdefault(stem, len(stems))
            taken.add(stem)
            for backwards in np.ndindex(variable.dims[::-1]):
                name, key = spell_column(stem, slots, axes, backwards[::-1])
                entries.append((place, key, name))
        self.order = np.array(sorted(range(len(entries)), key=entries.__getitem__), np.intp)
        self.names = [entries[at][2] for at in self.order]

    def rows(
        self, leading: list[NDArray[Any]], variables: Mapping[str, NDArray[Any]], chain: int
    ) -> Iterator[str]:
        arrays = [values[chain] for values in (*leading, *variables.values())]
        order = np.r_[: len(leading), len(leading) + self.order]
        whole = np.concatenate(
            [np.full(np.prod(each.shape[1:], dtype=int), each.dtype.kind != "f") for each in arrays]
        )
        template = ",".join(np.where(whole[order], "%d", "%r"))
        length = max(1, _BLOCK_VALUES // max(1, len(order)))
        for start in range(0, len(arrays[0]), length):
            parts = [each[start : start + length] for each in arrays]
            block = np.concatenate(
                [part.reshape(len(part), -1, order="F") for part in parts], axis=1, dtype=float
            )
            yield from (template % tuple(row) for row in block[:, order].tolist())


def _plain_name(name: str, taken: Container[str]) -> str:
    """A formula's names may hold marks that mean something in a column's name, or that end it."""
    plain = re.sub(r"\W", "_", name)
    while plain != name and plain in taken:
        plain += "_x"
    return plain


def _heading(contents: Contents, settings: Mapping[str, object], chain: int) -> Iterator[str]:
    info = contents["info"]
    entries = {
        "stan_version_major": 2,
        "stan_version_minor": 39,
        "stan_version_patch": 0,
        "model": "stannite_model",
        **settings,
        "id": chain + 1,
        "seed": info.seed,
        "stannite_version": VERSION,
        "device": info.device,
        "device_name": " ".join(info.device_name.split()),
        "pareto_k": info.pareto_k,
    }
    for name, value in entries.items():
        if value is not None:
            yield f"# {name} = {str(value).lower() if isinstance(value, bool) else value}"
    if info.partial:
        yield _PARTIAL


def _settings(contents: Contents) -> dict[str, object]:
    info = contents["info"]
    if info.algorithm in ("meanfield", "fullrank"):
        return {"method": "variational", "algorithm": info.algorithm, "output_samples": info.iter_sampling}
    if info.algorithm in APPROXIMATIONS:
        return {"method": info.algorithm, "draws": info.iter_sampling}
    settings: dict[str, object] = {
        "method": "sample",
        "num_samples": info.iter_sampling,
        "num_warmup": info.iter_warmup,
        "save_warmup": "warmup" in contents,
        "thin": info.thin,
        "algorithm": "hmc" if info.algorithm == NUTS else FIXED_PARAM,
    }
    if info.algorithm == NUTS:
        dense = "inv_metric" in contents and contents["inv_metric"].ndim == 3
        settings |= {"engine": NUTS, "delta": info.adapt_delta, "max_depth": info.max_treedepth}
        settings["metric"] = "dense_e" if dense else "diag_e"
    return settings | {"num_chains": len(contents["outputs"])}


def _chain_lines(contents: Contents, columns: _Columns, chain: int) -> Iterator[str]:
    info = contents["info"]
    known = STATISTIC_COLUMNS.get(info.algorithm, STATISTIC_COLUMNS[FIXED_PARAM])
    # A log density that was not computed is NaN, since readers expect its column.
    leading = {
        column: name
        for column, name in known.items()
        if name in (None, "lp", "lp_approx", *contents["statistics"])
    }

    def rows(variables: Mapping[str, NDArray[Any]], statistics: Mapping[str, NDArray[Any]]) -> Iterator[str]:
        shape = shape_of(variables, statistics)
        fillers = {
            None: np.zeros(shape, int),
            "lp": np.full(shape, np.nan),
            "lp_approx": np.full(shape, np.nan),
        }
        arrays = [
            statistics[name] if name and name in statistics else fillers[name] for name in leading.values()
        ]
        return columns.rows(arrays, variables, chain)

    yield from _heading(contents, _settings(contents), chain)
    yield ",".join([*leading, *columns.names])
    if "warmup" in contents:
        yield from rows(*contents["warmup"])
    if "step_size" in contents and "inv_metric" in contents:
        yield from _adaptation(float(contents["step_size"][chain]), contents["inv_metric"][chain])
    if "center" in contents:
        center = np.array(list(contents["center"].values()))[columns.order]
        yield ",".join(["0"] * len(leading) + [repr(value) for value in center.tolist()])
    yield from rows(contents["variables"], contents["statistics"])
    warmup, sampling = (info.seconds.get(phase, 0.0) for phase in ("warmup", "sampling"))
    yield "# "
    yield f"#  Elapsed Time: {warmup:.3f} seconds (Warm-up)"
    yield f"#                {sampling:.3f} seconds (Sampling)"
    yield f"#                {warmup + sampling:.3f} seconds (Total)"
    yield "# "


def _adaptation(step_size: float, inv_metric: NDArray[np.float64]) -> Iterator[str]:
    yield "# Adaptation terminated"
    yield f"# Step size = {step_size!r}"
    yield f"# {'Elements' if inv_metric.ndim == 2 else 'Diagonal elements'} of inverse mass matrix:"
    for row in np.atleast_2d(inv_metric).tolist():
        yield f"# {', '.join(map(repr, row))}"
