"""`stannite resume`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stannite.cli.options import Output, Progress, TimeLimit
from stannite.cli.output import deliver, require_writable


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
