"""The `file` of `brm`: whether it holds the fit of this call, and how a new fit takes its place."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, Final

from stannite.errors import DataError, SamplingError, StanniteError
from stannite.formula import FormulaModel
from stannite.postfit.options import one_of
from stannite.regression.fit import FormulaFit, restore
from stannite.regression.origins import compared
from stannite.regression.runs import Run
from stannite.results import Fit, Mode
from stannite.results.files import FilePath, local_path, require_writable
from stannite.results.fit import save_fit
from stannite.results.storage import read_fit, reading
from stannite.support.codec import Arrays, are_same, packed
from stannite.support.notices import warn

# Of `Model`'s arguments, those that change no draw or are compared in a way of their own.
_NOT_COMPARED: Final = {
    "progress",
    "parallel_chains",
    "threads_per_chain",
    "seed",
    "device",
    "precision",
    "inits",
}
_SPELLINGS: Final = {"iter_sampling": "`iter`", "iter_warmup": "`warmup`", "num_paths": "`chains`"}


class FitFile:
    def __init__(self, file: FilePath, file_refit: str) -> None:
        path = local_path(file)
        self._path = path if path.suffix == ".nc" else path.with_name(f"{path.name}.nc")
        self._refit = file_refit
        self._unfinished_draws: int | None = None  # of a partial fit of this very call

    def reusable(self, run: Run, models: Callable[[], Sequence[FormulaModel]]) -> FormulaFit | None:
        """`models` builds one for each table."""
        if self._refit == "always" or not self._path.exists():
            return None
        saved, name = self._load(), repr(str(self._path))
        is_demanded = self._refit == "never" and not saved.info.partial
        try:
            changes, current = _changes(saved, run, models())
        except StanniteError as error:
            if not is_demanded:
                raise
            warn(f"The fit in {name} is returned, but may not be of this call. {error.message}")
            return saved
        if changes and is_demanded:
            warn(
                f'The fit in {name} is not of this call, and is returned only because of `file_refit="never"`. '
                f"What changed: {'; '.join(changes)}."
            )
        elif changes:
            warn(
                f"The fit in {name} is not of this call, so the model is fitted. What changed: {'; '.join(changes)}."
            )
            return None
        elif saved.info.partial:
            self._unfinished_draws = saved._draw_count
            return None
        else:
            saved._model, *saved._later_models = current
        return saved

    def _load(self) -> FormulaFit:
        contents, attachment = read_fit(self._path)
        if attachment is None:
            message = f"{str(self._path)!r} holds the fit of a Stan program, not of a formula."
            raise DataError(message, hint="Choose another `file`.")
        with reading(self._path):
            return restore(contents, attachment)

    def require_writable(self) -> None:
        require_writable(self._path)

    def save(self, fit: FormulaFit) -> None:
        supersedes = self._unfinished_draws is not None and self._unfinished_draws <= fit._draw_count
        try:
            save_fit(fit, self._path, keep_replaced=not supersedes)
        except DataError as error:
            error.hint = "The new fit is this error's attribute `fit`. Save it elsewhere."
            vars(error)["fit"] = fit
            raise


def fit_file(file: FilePath | None, file_refit: str) -> FitFile | None:
    one_of("file_refit", file_refit, ("never", "on_change", "always"), SamplingError)
    return None if file is None else FitFile(file, file_refit)


def digest_of_starts(run: Run) -> str | None:
    """Of the results and files in `init`, which are not saved with the draws."""
    if not (starts := _starts_outside(run.init)):
        return None
    arrays: Arrays = {}
    digest = hashlib.sha256(json.dumps(packed(starts, arrays)).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()


def _starts_outside(init: Any) -> list[Any]:
    if isinstance(init, list | tuple):
        return [start for each in init for start in _starts_outside(each)]
    if isinstance(init, Fit | Mode):
        return [init.stan_variables()]
    is_path = isinstance(init, os.PathLike) or (isinstance(init, str) and init != "random")
    return [local_path(init).read_text("latin-1")] if is_path and local_path(init).is_file() else []


def _changes(
    saved: FormulaFit, run: Run, models: Sequence[FormulaModel]
) -> tuple[list[str], list[FormulaModel]]:
    """With the models that `compared` gives. A seed, device or precision that the call leaves open matches any."""
    old, new, info = Run(**saved._settings), Run(**run._to_repeat()), saved.info
    results = list(map(compared, [saved._model, *saved._later_models], models))
    same = {
        "the tables": saved._tables == len(models) == len(results),
        "`algorithm`": old.algorithm == new.algorithm,
        "`save_pars`": old.save_pars == new.save_pars,
        "`init`": saved._starts_digest == digest_of_starts(run) and are_same(old.init, new.init),
        "`seed`": run.seed in (None, info.seed),
        "`device`": new.device in ("auto", ["auto"], old.device, info.device, [info.device]),
        "`precision`": new.precision in ("auto", old.precision, info.precision),
    }
    if same["`algorithm`"]:
        before, after = old._arguments(), new._arguments()
        for name in sorted({*before, *after} - _NOT_COMPARED):
            same[_SPELLINGS.get(name, f"`{name}`")] = are_same(before.get(name), after.get(name))
    changes = [*(name for names, _ in results for name in names), *(name for name in same if not same[name])]
    return list(dict.fromkeys(changes)), [model for _, model in results]
