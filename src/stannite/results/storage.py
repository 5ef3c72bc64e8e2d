"""A fit as one netCDF file: ArviZ's groups, and a group `stannite` with the rest. Nothing is pickled."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.results.containers import SAMPLE_STATS_NAMES, arviz_groups, dim_names, posterior_names
from stannite.results.contents import Attachment, Contents, Draws, variables_of
from stannite.results.files import FilePath, local_path, replacing, retrying, unused_path
from stannite.results.info import Info
from stannite.results.netcdf import Group, matches_checksum, write_netcdf
from stannite.support.codec import FORMAT, require_readable
from stannite.support.migration import fit_from_format_1
from stannite.support.notices import warn
from stannite.support.schema import PLAIN, record

_FORMAT_ATTRIBUTE: Final = "stannite_format"
_EXTRAS: Final = ("outer_axes", "center", "notes")
_ADAPTED: Final = ("step_size", "inv_metric")
_INFO: Final = record(
    Info,
    """algorithm device device_name precision seed gradient_evaluations divergences seconds iter_warmup iter_sampling
    thin adapt_delta max_treedepth superchains pareto_k partial""",
    seconds=PLAIN._replace(saved=dict),
)
_OTHER_FORMATS: Final = """arrow avro bz2 csv db dill doc docx dta duckdb feather gz htm html ipynb joblib jpeg jpg
    json jsonl log mat md npy npz ods orc parquet pdf pickle pkl png pq pt py qs r rda rdata rds sas7bdat sav sqlite
    stan svg tab tar tex tgz toml tsv txt xls xlsb xlsm xlsx xml xpt xz yaml yml zarr zip zst""".split()  # noqa: SIM905


def require_netcdf_name(path: FilePath) -> None:
    if (suffix := Path(path).suffix)[1:].lower() in _OTHER_FORMATS:
        raise DataError(
            f"A fit is saved as netCDF, so its file cannot end in `{suffix}`.",
            hint="End the name in `.nc`. For tables, `save_csvfiles` writes Stan CSV, and "
            "`fit.draws()` and `fit.summary()` are data frames.",
        )


def write_fit(
    path: FilePath, contents: Contents, attachment: Attachment | None = None, *, keep_replaced: bool = False
) -> None:
    """A partial fit replaces only another partial one, and otherwise goes beside the file."""
    place = local_path(path)
    require_netcdf_name(path)
    is_diverted = contents["info"].partial and is_worth_keeping(place)
    if is_diverted:
        path = unused_path(place.parent, f"{place.stem}.partial", place.suffix)
    with replacing(path, keep_replaced=keep_replaced) as file:
        write_netcdf(file, _groups(contents, attachment))
    if is_diverted:
        warn(f"This fit is partial, so it is saved as {str(path)!r}, and {place.name!r} is left as it was.")


def is_worth_keeping(path: Path) -> bool:
    """Whether there is a file, other than an empty one or a partial fit."""
    if not (path.is_file() and path.stat().st_size):
        return False
    try:
        with _opened(path) as (_, manifest):
            return not manifest["info"]["partial"]
    except DataError:
        return True


def _groups(contents: Contents, attachment: Attachment | None) -> dict[str, Group]:
    variables = variables_of(contents)
    manifest = {
        "info": _INFO.saved(contents["info"]),
        "stancode": contents["stancode"],
        "outputs": list(contents["outputs"]),
        "names": posterior_names(variables),
        "labelled": [variable.name for variable in variables if variable.labels],
        "attachment": attachment and attachment.description,
        "extras": {name: value for name, value in contents.items() if name in _EXTRAS},
    }
    # Stored as bytes, since the limits on netCDF's strings and attributes differ between readers.
    text = json.dumps(manifest, default=np.generic.item).encode()
    own: dict[str, Any] = {name: value for name, value in contents.items() if name in _ADAPTED}
    return {
        "/": Group({}, attrs={_FORMAT_ATTRIBUTE: FORMAT}),
        **arviz_groups(contents),
        "stannite": _group_of(own | {"manifest": np.frombuffer(text, dtype=np.uint8)}),
        **({"constant_data": _group_of(attachment.data)} if attachment else {}),
    }


def _group_of(arrays: Mapping[str, NDArray[Any]]) -> Group:
    return Group({name: (dim_names(name, values.ndim), values) for name, values in arrays.items()})


def read_fit(path: FilePath) -> tuple[Contents, Attachment | None]:
    with _opened(path) as (file, manifest):
        return _unpack(file, manifest)


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, dict[str, Any]]]:
    """HDF5 can loop for ever on a damaged file, so the checksum comes first."""
    import h5py

    with reading(path), retrying(lambda: local_path(path).open("rb")) as stream:
        if (is_intact := matches_checksum(stream)) is False:
            raise ValueError("wrong checksum")
        with h5py.File(stream, "r") as file:
            if _FORMAT_ATTRIBUTE not in file.attrs:
                hint = "ArviZ opens the files of other samplers."
                raise DataError(f"{os.fspath(path)!r} is not a fit that stannite saved.", hint=hint)
            require_readable(os.fspath(path), found := file.attrs[_FORMAT_ATTRIBUTE].item())
            if not is_intact and found != 1:
                raise ValueError("no checksum")
            yield file, json.loads(file["stannite/manifest"][()].tobytes())


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turn the many ways in which a foreign or damaged file fails into one error."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise DataError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from None
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, OverflowError) as error:
        message = (
            f"{os.fspath(path)!r} is not a saved fit, or it is damaged, or another program has changed it."
        )
        raise DataError(message) from error


def _unpack(file: Any, manifest: Mapping[str, Any]) -> tuple[Contents, Attachment | None]:
    own, posterior, names = file["stannite"], file["posterior"], manifest["names"]

    def draws(prefix: str) -> Draws:
        values, stats = file[f"{prefix}posterior"], file[f"{prefix}sample_stats"]
        return Draws(
            {name: values[stored][()] for name, stored in names.items()},
            {name: stats[stored][()] for name, stored in SAMPLE_STATS_NAMES.items() if stored in stats},
        )

    variables, statistics = draws("")
    contents = Contents(
        variables=variables,
        statistics=statistics,
        info=_INFO.loaded(manifest["info"]),
        stancode=manifest["stancode"],
        outputs=manifest["outputs"],
        labels={
            name: tuple(
                tuple(posterior[dim].asstr()[()]) for dim in dim_names(names[name], variables[name].ndim - 2)
            )
            for name in manifest["labelled"]
        },
    )
    contents.update(manifest.get("extras", {}) | {name: own[name][()] for name in _ADAPTED if name in own})
    if "warmup_posterior" in file:
        contents["warmup"] = draws("warmup_")
    if manifest["attachment"] is None:
        return contents, None
    data = {name: array[()] for name, array in file["constant_data"].items() if "_dim_" not in name}
    if file.attrs[_FORMAT_ATTRIBUTE] == 1:
        return contents, Attachment(fit_from_format_1(manifest["attachment"], data), data)
    return contents, Attachment(manifest["attachment"], data)
