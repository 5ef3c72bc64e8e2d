"""A Stan program, checked and ready to take data."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from stannite import language
from stannite.errors import CompileError, Source
from stannite.notices import warn

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from stannite.data import Values
    from stannite.results import Fit
    from stannite.sampling import Inits
    from stannite.target import Target

_OPENCL_IDS: Final = ("OPENCL_PLATFORM_ID", "OPENCL_DEVICE_ID")


class Model:
    """Parses a program and checks its types. Code is compiled when there are data, and is cached on disk.

    `#include` looks in `include_paths`, then beside `file`. `cpp_options` is CmdStanPy's: its OpenCL settings
    choose the device that `"auto"` stands for.
    """

    def __init__(
        self,
        file: str | PathLike[str] | None = None,
        *,
        code: str | None = None,
        include_paths: Sequence[str | PathLike[str]] = (),
        cpp_options: Mapping[str, Any] | None = None,
        force_recompile: bool = False,
    ) -> None:
        if (file is None) == (code is None):
            raise CompileError("Give a model either as `file=` or as `code=`.")
        folders = [include_paths] if isinstance(include_paths, str | PathLike) else list(include_paths)
        if file is not None:
            code, folders = _read(Path(file)), [*folders, Path(file).parent]
        if not isinstance(code, str):
            raise CompileError(
                f"`code` must be Stan text, not a {type(code).__name__}.", hint="Give a path as `file=`."
            )
        self._program = language.load(Source("the program" if file is None else str(file), code), folders)
        self._default_device = _device_from(cpp_options or {}, force_recompile)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is legal in the program, but probably not meant."""
        return tuple(f"{label.text}\n{label.span.excerpt()}" for label in self._program.warnings)

    def code(self) -> str:
        return self._program.sources[0].text

    def bind(
        self, data: "Values" = None, *, device: str = "auto", precision: str = "auto", seed: int = 0
    ) -> "Target":
        """Check the data, and compile the log density for a device. `seed` serves `transformed data`."""
        target = self._bind(data, device, None, precision, seed)
        target._gradient  # noqa: B018  (loading it finds any index out of range)
        print(target._binding.printed, end="")
        return target

    def _bind(self, data: "Values", device: Any, opencl_ids: Any, precision: str, seed: int) -> "Target":
        from stannite.backends.devices import requested_id
        from stannite.target import bind

        request = requested_id(device, opencl_ids)
        return bind(
            self._program, data, self._default_device if request == "auto" else request, precision, seed
        )

    def sample(
        self,
        data: "Values" = None,
        *,
        chains: int = 4,
        parallel_chains: int | None = None,
        threads_per_chain: int | None = None,
        seed: int | None = None,
        chain_ids: Sequence[int] | int | None = None,
        inits: "Inits" = None,
        iter_warmup: int = 1000,
        iter_sampling: int = 1000,
        thin: int = 1,
        max_treedepth: int = 10,
        metric: str | None = None,
        inv_metric: "ArrayLike | None" = None,
        step_size: float | None = None,
        adapt_engaged: bool = True,
        adapt_delta: float = 0.8,
        device: str = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        progress: bool = True,
    ) -> "Fit":
        """Draw from the posterior with NUTS. The arguments are named as in CmdStanPy.

        `inits` is a radius on the unconstrained scale, values for some parameters, or a list of those with one
        entry for each chain.
        """
        arguments = {name: value for name, value in locals().items() if name != "self"}
        from stannite.sampling import run

        fit = run(self, **arguments)
        fit._warn_of_problems()
        return fit


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError) as error:
        hint = "Give Stan text as `code=`." if "{" in str(path) else None
        raise CompileError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.", hint=hint) from None


def _device_from(cpp_options: Mapping[str, Any], force_recompile: bool) -> str:
    options = {str(name).upper(): value for name, value in cpp_options.items()}
    ids = [options.pop(name, None) for name in _OPENCL_IDS]
    wanted = str(options.pop("STAN_OPENCL", False)).lower() not in ("false", "0", "none", "")
    if unneeded := [*options, *["force_recompile"] * force_recompile]:
        warn(
            f"stannite builds no C++ and keeps its cache up to date, so it does not need {', '.join(unneeded)}."
        )
    if ids != [None, None]:
        return "opencl:{}:{}".format(*[number or 0 for number in ids])
    return "gpu" if wanted else "auto"
