"""The commands that read a saved fit or a checkpoint."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stannite as st
from stannite.cli.options import Output, Progress, TimeLimit, given
from stannite.cli.output import deliver, is_csv, require_writable


def summary(
    saved: Annotated[
        list[Path],
        Argument(metavar="FIT.nc|FOLDER|FILE.csv...", help="A saved fit, a checkpoint, or Stan CSV files."),
    ],
    variable: Annotated[
        list[str] | None, Option(metavar="NAME", help="Show this variable in full. Repeatable.")
    ] = None,
    prob: Annotated[float | None, Option(help="The probability within the interval of each scalar.")] = None,
    robust: Annotated[bool, Option("--robust", help="Medians and their absolute deviations.")] = False,
    csv: Annotated[bool, Option("--csv", help="Write every scalar, at full precision, as CSV.")] = False,
) -> None:
    """Summarize a saved fit."""
    from stannite.results.alerts import warn_of_problems
    from stannite.results.fit import report_of

    is_ours = len(saved) == 1 and not _holds_stan_csv(saved[0])
    result = st.load(saved[0]) if is_ours else st.read_cmdstan_csv(saved if saved[1:] else saved[0])
    options = given(prob=prob, robust=robust or None)
    if not isinstance(result, st.Fit):
        if csv or variable or options:
            raise st.DataError("The file holds a mode, so the options have no draws to summarize.")
        print(result)
        return
    if csv:
        print(result.summary(variable or None, **options).to_csv(lineterminator="\n"), end="")
    elif variable or options:
        print(
            result.summary(variable or None, **options).to_string(
                float_format="{:.4g}".format, index_names=False
            )
        )
    else:
        print(report_of(result))
    warn_of_problems(result)


def _holds_stan_csv(path: Path) -> bool:
    if not path.is_dir():
        return is_csv(path)
    from stannite.runs.checkpoint_files import CALL

    return not (path / CALL).is_file()


def resume(
    checkpoint: Annotated[
        Path, Argument(metavar="FOLDER", help="What `--checkpoint` or `checkpoint=` named.")
    ],
    iter_sampling: Annotated[
        int | None, Option(help="Lengthen each chain to this many iterations after warm-up.")
    ] = None,
    device: Annotated[
        list[str] | None,
        Option(metavar="ID", help="Move the chains to this device, which changes later draws. Repeatable."),
    ] = None,
    time_limit: TimeLimit = None,
    progress: Progress = True,
    output: Output = None,
) -> None:
    """Go on from a checkpoint, of a formula or of a Stan program."""
    from stannite.api.loading import fit_of_checkpoint
    from stannite.runs.driver import Driver
    from stannite.runs.options import Resources

    require_writable(output, 1, inputs=list(checkpoint.glob("*")))
    driver = Driver(Resources(checkpoint, time_limit))
    drawn = driver.resume(iter_sampling=iter_sampling, device=device or None, progress=progress)
    deliver(lambda: fit_of_checkpoint(checkpoint, drawn), output)
