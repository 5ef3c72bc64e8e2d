"""The `stannite` command. Each subcommand imports what it needs, so that `--help` is quick."""

import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

import typer
from typer import Argument, Option

import stannite as st

if TYPE_CHECKING:
    from stannite.formula import Prior

app = typer.Typer(
    help=st.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Program = Annotated[Path, Argument(metavar="MODEL.stan", help="A Stan program.")]
StanData = Annotated[Path | None, Option(metavar="DATA.json", help="The program's data, in Stan's JSON.")]
IncludePath = Annotated[
    list[Path] | None, Option(metavar="FOLDER", help="A folder to search for #include files. Repeatable.")
]
Device = Annotated[str, Option(help="auto, cpu, gpu, or an id from `stannite devices`.")]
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

_PRIOR_FIELDS: Final = ("class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub")
_PRIOR_EXAMPLE: Final = "normal(0, 1), class=b, coef=age"
_TUNING_ADVICE: Final = re.compile(r'`(?:control=\{")?(adapt_delta|max_treedepth)(?:": |=)([\d.]+)\}?`')


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"stannite {st.__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Only declares the options that come before a subcommand."""


@app.command()
def fit(
    formula: Annotated[str, Argument(metavar="FORMULA", help="As in brms: 'y ~ x + (1 | g)'.")],
    data: Annotated[Path, Argument(metavar="DATA.csv", help="A table with a header row.")],
    family: Annotated[str, Option(help="The distribution of the response.")] = "gaussian",
    link: Annotated[str | None, Option(help="A link other than the family's usual one.")] = None,
    dpar: Annotated[
        list[str] | None, Option(metavar="FORMULA", help="A further formula: 'sigma ~ x'. Repeatable.")
    ] = None,
    prior: Annotated[
        list[str] | None, Option(metavar="TEXT", help=f"Such as '{_PRIOR_EXAMPLE}'. Repeatable.")
    ] = None,
    factor: Annotated[
        list[str] | None, Option(metavar="COLUMN[=A,B]", help="A factor, and its levels. Repeatable.")
    ] = None,
    ordered: Annotated[
        list[str] | None, Option(metavar="COLUMN[=A,B]", help="Like --factor, for ordered levels.")
    ] = None,
    sample_prior: Annotated[str, Option(help="no, or only: ignore the response.")] = "no",
    chains: Chains = 4,
    iterations: Annotated[int, Option("--iter", help="Iterations for each chain, with warm-up.")] = 2000,
    warmup: Annotated[int | None, Option(help="Warm-up iterations; by default half of --iter.")] = None,
    thin: Thin = 1,
    seed: Seed = None,
    init: Init = None,
    adapt_delta: AdaptDelta = None,
    max_treedepth: MaxTreedepth = None,
    cores: AtOnce = None,
    threads: Threads = None,
    device: Device = "auto",
    precision: Precision = "auto",
    progress: Progress = True,
    output: Output = None,
) -> None:
    """Fit a regression formula to a table."""
    _require_writable(output, chains, inputs=[data])
    declared = [_parse_factor(text) for text in [*(factor or ()), *(ordered or ())]]
    result = st.brm(
        st.bf(formula, *dpar or ()),
        data,
        st.family(family, link=link),
        [_parse_prior(text) for text in prior or ()],
        factors=dict(declared) | {name: levels for name, levels in declared if levels},
        ordered=[name for name, _ in map(_parse_factor, ordered or ())],
        sample_prior=sample_prior,
        chains=chains,
        iter=iterations,
        warmup=warmup,
        thin=thin,
        seed=seed,
        init=init,
        control=_given(adapt_delta=adapt_delta, max_treedepth=max_treedepth),
        cores=cores,
        threads=threads,
        device=device,
        precision=precision,
        progress=progress,
    )
    _deliver(result, output)


@app.command()
def sample(
    program: Program,
    data: StanData = None,
    include_path: IncludePath = None,
    chains: Chains = 4,
    iter_warmup: Annotated[int, Option(help="Warm-up iterations for each chain.")] = 1000,
    iter_sampling: Annotated[int, Option(help="Iterations for each chain after warm-up.")] = 1000,
    thin: Thin = 1,
    seed: Seed = None,
    inits: Annotated[
        str | None, Option(metavar="RADIUS|FILE.json", help="How far from 0 to start, or initial values.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME|FILE.json", help="diag_fisher, diag_e, unit_e, or a file with inv_metric."),
    ] = None,
    save_warmup: Annotated[bool, Option("--save-warmup", help="Keep the draws of warm-up too.")] = False,
    fixed_param: Annotated[
        bool, Option("--fixed-param", help="Keep the parameters at their initial values.")
    ] = False,
    adapt_delta: AdaptDelta = None,
    max_treedepth: MaxTreedepth = None,
    parallel_chains: AtOnce = None,
    threads_per_chain: Threads = None,
    device: Device = "auto",
    precision: Precision = "auto",
    progress: Progress = True,
    output: Output = None,
) -> None:
    """Draw from the posterior of a Stan program."""
    _require_writable(
        output, chains, inputs=[program, data, *(Path(each) for each in (inits, metric) if each)]
    )
    result = _open_program(program, include_path).sample(
        data or {},
        chains=chains,
        iter_warmup=iter_warmup,
        iter_sampling=iter_sampling,
        thin=thin,
        seed=seed,
        device=device,
        precision=precision,
        progress=progress,
        inits=_number_or_path(inits),
        metric=metric,
        save_warmup=save_warmup,
        fixed_param=fixed_param,
        **_given(adapt_delta=adapt_delta, max_treedepth=max_treedepth),
        **_given(parallel_chains=parallel_chains, threads_per_chain=threads_per_chain),
    )
    _deliver(result, output)


@app.command()
def check(program: Program, data: StanData = None, include_path: IncludePath = None) -> None:
    """Check a Stan program, and its data if given, without sampling."""
    model = _open_program(program, include_path)
    if data is None:
        print(f"{program}: syntax and types are valid.")
    else:
        model.bind(data, device="cpu")
        print(f"{program}: compiles, and {data} fits it.")


@app.command()
def explain(
    program: Program,
    data: StanData = None,
    include_path: IncludePath = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Show where each statement of a Stan program would run, and why."""
    print(_open_program(program, include_path).bind(data or {}, device=device, precision=precision).explain())


@app.command()
def summary(
    saved: Annotated[
        list[Path], Argument(metavar="FIT.nc|FILE.csv...", help="A saved fit, or Stan CSV files.")
    ],
    variable: Annotated[
        list[str] | None, Option(metavar="NAME", help="Show this variable in full. Repeatable.")
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Write every scalar, at full precision, as CSV.")] = False,
) -> None:
    """Summarize a saved fit."""
    from stannite.results.fit import report_of

    is_netcdf = len(saved) == 1 and not (_is_csv(saved[0]) or saved[0].is_dir())
    result = st.load(saved[0]) if is_netcdf else st.read_cmdstan_csv(saved if saved[1:] else saved[0])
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
    result._warn_of_problems()


@app.command()
def devices() -> None:
    """List the devices that can run a model."""
    rows = [("id", "kind", "double", "memory", "name")]
    for device in st.devices():
        memory = f"{device.memory_bytes / 2**30:.1f} GiB"
        rows.append((device.id, device.kind, "yes" if device.has_double else "no", memory, device.name))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def main() -> None:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(prog_name="stannite")
        except st.StanniteError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    with_options = _TUNING_ADVICE.sub(
        lambda advice: f"`--{advice[1].replace('_', '-')} {advice[2]}`", str(message)
    )
    print(f"Warning: {with_options}", file=sys.stderr)


def _open_program(path: Path, include_paths: list[Path] | None) -> "st.Model":
    model = st.Model(file=path, include_paths=include_paths or ())
    for message in model.warnings:
        _show_warning(message)
    return model


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _number_or_path(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _parse_prior(text: str) -> "Prior":
    """The text is what stands between the brackets of brms's `prior(...)`."""
    distribution, *fields = re.split(r",\s*(?=\w+\s*=)", text)
    address = {}
    for field in fields:
        name, _, value = (part.strip(" \"'") for part in field.partition("="))
        if name not in _PRIOR_FIELDS:
            hint = f"Write it like '{_PRIOR_EXAMPLE}'. The fields are {', '.join(_PRIOR_FIELDS)}."
            raise st.FormulaError(f"The prior '{text}' has the unknown field `{name}`.", hint=hint)
        address["class_" if name == "class" else name] = value
    return st.prior(distribution.strip(" \"'"), **address)


def _parse_factor(text: str) -> tuple[str, list[str] | None]:
    name, _, levels = text.partition("=")
    return name.strip(), [level.strip() for level in levels.split(",")] if levels else None


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _output_paths(output: Path, chains: int) -> list[Path]:
    """As in CmdStan, the CSV files of several chains are numbered."""
    if not _is_csv(output) or chains == 1:
        return [output]
    return [output.with_stem(f"{output.stem}_{chain + 1}") for chain in range(chains)]


def _require_writable(output: Path | None, chains: int, inputs: list[Path | None]) -> None:
    if output is None:
        return
    from stannite.results.storage import require_writable

    for file in {output, *_output_paths(output, chains)}:
        require_writable(file)
        if file.exists() and any(path and path.exists() and file.samefile(path) for path in inputs):
            raise st.DataError(f"`--output` would overwrite the input {str(file)!r}.")


def _deliver(result: "st.Fit", output: Path | None) -> None:
    """Save first, so that a closed pipe cannot cost the draws."""
    from stannite.results.csv_writing import write_chains
    from stannite.results.fit import contents_of, report_of

    try:
        if output is not None and _is_csv(output):
            contents = contents_of(result)
            write_chains(_output_paths(output, len(contents["outputs"])), contents)
        elif output is not None:
            result.save(output)
    finally:
        print(report_of(result))
