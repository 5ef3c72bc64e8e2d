"""The commands that read a saved fit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stannite as st
from stannite.cli.output import is_csv


def summary(
    saved: Annotated[
        list[Path],
        Argument(metavar="FIT.nc|FOLDER|FILE.csv...", help="A saved fit, a checkpoint, or Stan CSV files."),
    ],
    variable: Annotated[
        list[str] | None, Option(metavar="NAME", help="Show this variable in full. Repeatable.")
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Write every scalar, at full precision, as CSV.")] = False,
) -> None:
    """Summarize a saved fit."""
    from stannite.results.alerts import warn_of_problems
    from stannite.results.fit import report_of

    is_ours = len(saved) == 1 and not _holds_stan_csv(saved[0])
    result = st.load(saved[0]) if is_ours else st.read_cmdstan_csv(saved if saved[1:] else saved[0])
    if not isinstance(result, st.Fit):
        if csv or variable:
            raise st.DataError(
                "The file holds a mode, so `--csv` and `--variable` have no draws to summarize."
            )
        print(result)
        return
    if csv:
        print(result.summary(variable or None).to_csv(lineterminator="\n"), end="")
    elif variable:
        print(result.summary(variable).to_string(float_format="{:.4g}".format, index_names=False))
    else:
        print(report_of(result))
    warn_of_problems(result)


def _holds_stan_csv(path: Path) -> bool:
    if not path.is_dir():
        return is_csv(path)
    from stannite.runs.checkpoint_files import CALL

    return not (path / CALL).is_file()
