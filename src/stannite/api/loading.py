"""Open a saved fit or a checkpoint, of either kind."""

from typing import TYPE_CHECKING

from stannite.results import Fit
from stannite.results.files import FilePath, local_path
from stannite.results.fit import fit_of
from stannite.results.storage import read_fit, reading

if TYPE_CHECKING:
    from stannite.runs.options import Drawn


def load(path: FilePath) -> Fit:
    """The fit that `fit.save(path)` wrote, or the draws so far of the checkpoint in a folder.

    It needs neither the original table nor the original device, and runs no code from the file.
    """
    # The imports are late, since the fit of a Stan program needs nothing of formulas or of the compiler.
    if local_path(path).is_dir():
        from stannite.runs.assembly import draws_so_far

        return fit_of_checkpoint(path, draws_so_far(path))
    contents, attachment = read_fit(path)
    if attachment is None:
        return fit_of(contents)
    from stannite.postfit.fit import restore

    with reading(path):
        return restore(contents, attachment)


def fit_of_checkpoint(path: FilePath, drawn: "Drawn") -> Fit:
    if drawn.stored is None:
        return Fit(**drawn.contents)
    from stannite.api.formula_runs import resumed

    with reading(path):
        return resumed(drawn.contents, drawn.stored)
