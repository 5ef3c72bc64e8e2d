"""Open a saved fit or a checkpoint, of either kind."""

from stannite.results import Fit
from stannite.results.approximation import fit_of
from stannite.results.files import FilePath, local_path
from stannite.results.storage import read_fit, reading


def load(path: FilePath) -> Fit:
    """The fit that `fit.save(path)` wrote, or the draws so far of the checkpoint in a folder.

    It needs neither the original table nor the original device, and runs no code from the file.
    """
    # The imports are late, since the fit of a Stan program needs nothing of formulas or of the compiler.
    if local_path(path).is_dir():
        from stannite.sampling import draws_so_far

        fit, stored = draws_so_far(path)
        if stored is None:
            return fit
        from stannite.regression.runs import resumed

        with reading(path):
            return resumed(fit, stored)
    contents, attachment = read_fit(path)
    if attachment is None:
        return fit_of(contents)
    from stannite.regression.fit import restore

    with reading(path):
        return restore(contents, attachment)
