"""A fit as one netCDF file: ArviZ's groups, and a group `stannite` with the rest. Nothing is pickled."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from stannite.errors import DataError
from stannite.results.containers import SAMPLE_STATS_NAMES, arviz_groups, dim_names, posterior_names
from stannite.results.contents import Attachment, Contents, Draws, variables_of
from stannite.results.files import FilePath, local_path, temporary_beside
from stannite.results.info import Info

if TYPE_CHECKING:
    import xarray as xr


_FORMAT: Final = 1
_FORMAT_ATTRIBUTE: Final = "stannite_format"
_EXTRAS: Final = ("outer_axes", "center", "notes")
_ADAPTED: Final = ("step_size", "inv_metric")


def write_fit(path: FilePath, contents: Contents, attachment: Attachment | None = None) -> None:
    import xarray as xr

    variables, info = variables_of(contents), contents["info"]
    manifest = {
        "info": asdict(replace(info, seconds=dict(info.seconds))),
        "stancode": contents["stancode"],
        "outputs": list(contents["outputs"]),
        "names": posterior_names(variables),
        "labelled": [variable.name for variable in variables if variable.labels],
        "attachment": attachment and attachment.description,
        "extras": {name: value for name, value in contents.items() if name in _EXTRAS},
    }
    # Stored as bytes, since the limits on netCDF's strings and attributes differ between readers.
    text = json.dumps(manifest, default=np.generic.item).encode()
    own = {name: value for name, value in contents.items() if name in _ADAPTED}
    groups = {
        "/": xr.Dataset(attrs={_FORMAT_ATTRIBUTE: _FORMAT}),
        **arviz_groups(contents),
        "stannite": _dataset(own | {"manifest": np.frombuffer(text, dtype=np.uint8)}),
    }
    if attachment:
        groups["constant_data"] = _dataset(dict(attachment.data))
    with temporary_beside(path) as (temporary, destination):
        xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="h5netcdf")
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(destination)


def read_fit(path: FilePath) -> tuple[Contents, Attachment | None]:
    import xarray as xr

    with reading(path):
        file = local_path(path)
        file.open("rb").close()
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort") as tree:
            _require_known_format(path, tree.attrs.get(_FORMAT_ATTRIBUTE))
            return _unpack(tree)


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turn the many ways in which a foreign or damaged file fails into one error."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise DataError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from None
    except (OSError, RuntimeError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"{os.fspath(path)!r} is not a saved fit, or it is damaged.") from error


def _require_known_format(path: FilePath, found: object) -> None:
    if found is None:
        hint = "ArviZ opens the files of other samplers."
        raise DataError(f"{os.fspath(path)!r} is not a fit that stannite saved.", hint=hint)
    if found != _FORMAT:
        message = f"{os.fspath(path)!r} has format {found}, and this version reads format {_FORMAT}."
        raise DataError(message, hint="Upgrade stannite.")


def _unpack(tree: "xr.DataTree") -> tuple[Contents, Attachment | None]:
    own, posterior = tree["stannite"].variables, tree["posterior"].variables
    manifest = json.loads(own["manifest"].values.tobytes())
    names = manifest["names"]

    def draws(prefix: str) -> Draws:
        values, stats = tree[f"{prefix}posterior"].variables, tree[f"{prefix}sample_stats"].variables
        return Draws(
            {name: values[stored].values for name, stored in names.items()},
            {name: stats[stored].values for name, stored in SAMPLE_STATS_NAMES.items() if stored in stats},
        )

    variables, statistics = draws("")
    contents = Contents(
        variables=variables,
        statistics=statistics,
        info=Info(**manifest["info"]),
        stancode=manifest["stancode"],
        outputs=manifest["outputs"],
        labels={
            name: tuple(tuple(posterior[dim].values.tolist()) for dim in posterior[names[name]].dims[2:])
            for name in manifest["labelled"]
        },
    )
    contents.update(manifest.get("extras", {}) | {name: own[name].values for name in _ADAPTED if name in own})
    if "warmup_posterior" in tree.children:
        contents["warmup"] = draws("warmup_")
    if manifest["attachment"] is None:
        return contents, None
    stored_data = tree["constant_data"].variables.items()
    data = {str(name): array.values if array.ndim else array.values.item() for name, array in stored_data}
    return contents, Attachment(manifest["attachment"], data)


def _dataset(arrays: dict[str, Any]) -> "xr.Dataset":
    import xarray as xr

    return xr.Dataset({name: (dim_names(name, np.ndim(values)), values) for name, values in arrays.items()})
