"""`stannite fit`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import stannite as st
from stannite.cli.model_text import PRIOR_EXAMPLE, join_formulas, parse_factor, parse_prior
from stannite.cli.options import (
    AdaptDelta,
    AtOnce,
    Chains,
    Checkpoint,
    Devices,
    Init,
    MaxTreedepth,
    Output,
    Precision,
    Progress,
    Seed,
    Stream,
    Thin,
    Threads,
    TimeLimit,
    given,
)
from stannite.cli.output import deliver, require_writable


def fit(
    formula: Annotated[str, Argument(metavar="FORMULA", help="As in brms: 'y ~ x + (1 | g)'.")],
    data: Annotated[Path, Argument(metavar="DATA.csv", help="A CSV, TSV, Excel or Parquet file.")],
    family: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Such as poisson or 'bernoulli(probit)'; gaussian by default."),
    ] = None,
    link: Annotated[str | None, Option(help="A link other than the family's usual one.")] = None,
    dpar: Annotated[
        list[str] | None, Option(metavar="FORMULA", help="A further formula: 'sigma ~ x'. Repeatable.")
    ] = None,
    nl: Annotated[
        bool, Option("--nl", help="FORMULA is non-linear; --dpar gives its parameters' formulas.")
    ] = False,
    response: Annotated[
        list[str] | None, Option(metavar="FORMULA", help="A further response's formula. Repeatable.")
    ] = None,
    rescor: Annotated[
        bool | None, Option(help="Whether the residuals of several responses are correlated.")
    ] = None,
    prior: Annotated[
        list[str] | None, Option(metavar="TEXT", help=f"Such as '{PRIOR_EXAMPLE}'. Repeatable.")
    ] = None,
    factor: Annotated[
        list[str] | None, Option(metavar="COLUMN[=A,B]", help="A factor, and its levels. Repeatable.")
    ] = None,
    ordered: Annotated[
        list[str] | None, Option(metavar="COLUMN[=A,B]", help="Like --factor, for ordered levels.")
    ] = None,
    separator: Annotated[
        str | None, Option(metavar="CHARACTER|tab", help="What splits the file's cells.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar=".|,", help="The file's decimal mark.")] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The file's encoding, such as cp1250.")
    ] = None,
    skip: Annotated[int | None, Option(help="The number of lines above the file's header.")] = None,
    sheet: Annotated[str | None, Option(metavar="NAME|NUMBER", help="The workbook's sheet.")] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Marks a missing value, in place of NA. Repeatable.")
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
    device: Devices = None,
    precision: Precision = "auto",
    progress: Progress = True,
    output: Output = None,
    checkpoint: Checkpoint = None,
    time_limit: TimeLimit = None,
    stream: Stream = None,
) -> None:
    """Fit a regression formula to a table."""
    require_writable(output, chains, inputs=[data])
    separator = "\t" if separator in ("tab", r"\t") else separator
    file_options = given(
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        skip=skip,
        sheet=sheet,
        missing=missing or None,
    )
    declared = [parse_factor(text) for text in [*(factor or ()), *(ordered or ())]]
    first = st.bf(formula, *dpar or (), nl=nl)
    run = partial(
        st.brm,
        join_formulas(first, response or [], family or ["gaussian"], link, rescor),
        st.read_table(data, **file_options) if file_options else data,
        prior=[parse_prior(text) for text in prior or ()],
        factors=dict(declared) | {name: levels for name, levels in declared if levels},
        ordered=[name for name, _ in map(parse_factor, ordered or ())],
        sample_prior=sample_prior,
        chains=chains,
        iter=iterations,
        warmup=warmup,
        thin=thin,
        seed=seed,
        init=init,
        control=given(adapt_delta=adapt_delta, max_treedepth=max_treedepth),
        cores=cores,
        threads=threads,
        device=device or "auto",
        checkpoint=checkpoint,
        time_limit=time_limit,
        stream=stream or False,
        precision=precision,
        progress=progress,
    )
    deliver(run, output)
