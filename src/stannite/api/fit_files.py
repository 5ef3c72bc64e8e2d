"""The `file` of `brm`: whether it holds the fit of this call, and how a new fit takes its place."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from stannite.api.brm_options import BrmOptions
from stannite.formula import FormulaModel
from stannite.postfit.fit import FormulaFit, restore
from stannite.postfit.programs import compared
from stannite.results import Fit, Mode, warn_after_run
from stannite.results.files import FilePath, local_path, replacing, require_writable
from stannite.results.fit import save_fit
from stannite.results.storage import read_fit, reading
from stannite.support.arguments import one_of
from stannite.support.codec import Arrays, are_same, packed
from stannite.support.errors import DataError, StanniteError, warn

_SPELLINGS: Final = {"iter_sampling": "`iter`", "iter_warmup": "`warmup`", "num_paths": "`chains`"}


class FitFile:
    """Without a `file`, there is nothing to load and nothing is saved. `builders` give each table's model."""

    def __init__(
        self,
        file: FilePath | None,
        file_refit: str,
        options: BrmOptions,
        builders: Sequence[Callable[[], FormulaModel]],
        save_model: FilePath | None = None,
    ) -> None:
        self._refit = one_of("file_refit", file_refit, ("never", "on_change", "always"))
        path = None if file is None else local_path(file)
        self._path = path.with_name(f"{path.name}.nc") if path and path.suffix != ".nc" else path
        self._options, self._builders, self._save_model = options, builders, save_model
        self._unfinished_draws: int | None = None  # of a partial fit of this very call

    @cached_property
    def models(self) -> list[FormulaModel]:
        models = [build() for build in self._builders]
        if self._save_model is not None:
            with replacing(self._save_model) as program:
                program.write(models[0].stancode.encode())
        return models

    def reusable(self) -> FormulaFit | None:
        """If there is none, the file is known to be writable."""
        if self._path is None:
            return None
        saved = self._matching(self._path) if self._refit != "always" and self._path.exists() else None
        if saved is None:
            require_writable(self._path)
        return saved

    def _matching(self, path: Path) -> FormulaFit | None:
        saved, name = _load(path), repr(str(path))
        is_demanded = self._refit == "never" and not saved.info.partial
        try:
            changes, current = _changes(saved, self._options, self.models)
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

    def finish(self, fit: FormulaFit) -> FormulaFit:
        """Saves a new fit, then raises its warnings."""
        fit._starts_digest = _digest_of_starts(self._options)
        supersedes = self._unfinished_draws is not None and self._unfinished_draws <= fit._draw_count
        try:
            if self._path:
                save_fit(fit, self._path, keep_replaced=not supersedes)
        except DataError as error:
            error.hint = "The new fit is this error's attribute `fit`. Save it elsewhere."
            vars(error)["fit"] = fit
            raise
        warn_after_run(fit)
        return fit


def _load(path: Path) -> FormulaFit:
    contents, attachment = read_fit(path)
    if attachment is None:
        message = f"{str(path)!r} holds the fit of a Stan program, not of a formula."
        raise DataError(message, hint="Choose another `file`.")
    with reading(path):
        return restore(contents, attachment)


def _digest_of_starts(options: BrmOptions) -> str | None:
    """Of the results and files in `init`, which are not saved with the draws."""
    if not (starts := _starts_outside(options.init)):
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
    saved: FormulaFit, options: BrmOptions, models: Sequence[FormulaModel]
) -> tuple[list[str], list[FormulaModel]]:
    """With the models that `compared` gives. A seed, device or precision that the call leaves open matches any."""
    old, new, info = BrmOptions(**saved._settings), BrmOptions(**options.to_repeat()), saved.info
    results = list(map(compared, [saved._model, *saved._later_models], models))
    same = {
        "the tables": saved._tables == len(models) == len(results),
        "`algorithm`": old.algorithm == new.algorithm,
        "`save_pars`": old.save_pars == new.save_pars,
        "`init`": saved._starts_digest == _digest_of_starts(options) and are_same(old.init, new.init),
        "`seed`": options.seed in (None, info.seed),
        "`device`": new.device in ("auto", ["auto"], old.device, info.device, [info.device]),
        "`precision`": new.precision in ("auto", old.precision, info.precision),
    }
    if same["`algorithm`"]:
        before, after = old.of_algorithm(), new.of_algorithm()
        for name in sorted({*before, *after}):
            same[_SPELLINGS.get(name, f"`{name}`")] = are_same(before.get(name), after.get(name))
    changes = [*(name for names, _ in results for name in names), *(name for name in same if not same[name])]
    return list(dict.fromkeys(changes)), [model for _, model in results]
