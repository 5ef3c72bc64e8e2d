"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Device = Annotated[str, Option(metavar="ID", help="auto, cpu, gpu, or an id from `stannite devices`.")]
Devices = Annotated[
    list[str] | None,
    Option(
        metavar="ID", help="auto, cpu, gpu, or an id from `stannite devices`. Repeat it to spread the chains."
    ),
]
Checkpoint = Annotated[
    Path | None,
    Option(metavar="FOLDER", help="Save the run as it goes. The same command, or `resume`, goes on."),
]
TimeLimit = Annotated[float | None, Option(metavar="SECONDS", help="Stop then, and keep the draws so far.")]
Stream = Annotated[
    Path | None, Option(metavar="FOLDER", help="Hold the draws in a temporary file there, not in memory.")
]
Precision = Annotated[str, Option(help="auto, double or single.")]
Seed = Annotated[int | None, Option(help="Makes the run repeatable.")]
Chains = Annotated[int, Option(help="The number of chains.")]
Thin = Annotated[int, Option(help="Keep one draw in this many.")]
AdaptDelta = Annotated[
    float | None, Option(help="The acceptance rate to aim for; higher means smaller steps.")
]
MaxTreedepth = Annotated[int | None, Option(help="A draw takes fewer than 2 to this power of steps.")]
Init = Annotated[float | None, Option(help="Start within this distance of 0 on the unconstrained scale.")]
AtOnce = Annotated[int | None, Option(help="How many chains run at once on the CPU.")]
Threads = Annotated[int | None, Option(help="CPU threads for each chain.")]
Progress = Annotated[bool, Option(help="Show progress on standard error.")]
Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FIT.nc", help="Save the fit: as netCDF, or as Stan CSV if it ends in .csv."
    ),
]


def given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
