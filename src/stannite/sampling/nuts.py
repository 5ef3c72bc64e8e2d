"""Runs chains on a model, with NUTS or with the parameters fixed, from the user's arguments."""

import difflib
from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from stannite import language
from stannite.backends.devices import AUTO, requested_ids
from stannite.backends.transcript import errors_with_printed
from stannite.bound.model import BoundModel
from stannite.compiler import interface
from stannite.data import Values, as_mapping
from stannite.errors import SamplingError
from stannite.inference import Settings
from stannite.inference.arguments import invalid, switch, whole_number
from stannite.results import Fit
from stannite.results.contents import Attachment
from stannite.results.files import FilePath, local_path
from stannite.sampling.calls import Call, Origin, with_includes
from stannite.sampling.changes import refuse, require_same
from stannite.sampling.checkpoints import opened
from stannite.sampling.guesses import Guess
from stannite.sampling.leaves import plain_data
from stannite.sampling.running import Means, Runner
from stannite.sampling.starts import Inits, inits_by_chain, metric_settings, settings_of
from stannite.sampling.stopping import Stop, exit_if_terminated

if TYPE_CHECKING:
    from stannite.model import Model

_TUNING: Final = ("iter_warmup", "save_warmup", "adapt_delta", "max_treedepth", "step_size", "metric")


class Drawn(NamedTuple):
    """If the program was a checkpoint's, `stored` is the attachment of whatever wrote it."""

    fit: Fit
    stored: Attachment | None = None


def run(
    model: "Model",
    data: Values,
    *,
    checkpoint: FilePath | None = None,
    time_limit: float | None = None,
    stream: bool | FilePath = False,
    executor: Executor | None = None,
    whole: bool = False,
    **arguments: Any,
) -> Drawn:
    """With `whole`, whatever would make a partial fit is raised."""
    exit_if_terminated()
    stop, folder = Stop(time_limit), None if checkpoint is None else local_path(checkpoint)
    if not isinstance(stream, bool | str | PathLike):
        raise invalid("stream", "True, False or a folder", stream)
    if folder and not isinstance(stream, bool) and local_path(stream) != folder:
        raise SamplingError("With a checkpoint, draws can be streamed only to its folder.")
    if executor is not None and not isinstance(executor, Executor):
        raise SamplingError(
            f"`executor` must be one of `concurrent.futures`, not a {type(executor).__name__}.",
            hint="A Dask client gives one with `get_executor()`.",
        )
    with errors_with_printed(), stop.enforced(), opened(folder) if folder else nullcontext() as held:
        return _draw(model, data, Means(stop, held, stream, executor, whole), **arguments)


def _draw(
    model: "Model",
    data: Values,
    means: Means,
    *,
    inits: Inits = None,
    origin: Origin | None = None,
    **arguments: Any,
) -> Drawn:
    """A checkpoint that no chain has reached yet may be taken over."""
    program, held, stored = model._program, means.checkpoint, None
    found = held.found if held else None
    if found and arguments.get("seed") is None:
        arguments["seed"] = found.call.settings.seed
    call = _asked_for(model, data, inits, **arguments)
    if held and found and found.records and origin and (stored := found.attachment):
        refuse(held.folder, origin.changes_since(stored))
        # Another release may write another program, and another machine may round its data otherwise.
        old = found.call
        call = replace(call, source=old.source, stancode=old.stancode, data=old.data, keep=old.keep)
        program = language.load(call.source)
        if (
            isinstance(inits, Guess) and len(old.inits) == call.settings.chains
        ):  # and it may guess other starts
            inits = old.inits[:: call.settings.chains // call.settings.starts]
    runner = Runner(program, call, means)
    call = _completed(call, inits, runner.target)
    if held or means.executor:
        call = replace(call, data=plain_data(program, call.data))
    if held and found and found.records:
        require_same(held.folder, found.call, call)
    return Drawn(runner.fit(call, origin.attachment if origin else None), stored)


def _asked_for(
    model: "Model",
    data: Values,
    inits: Inits,
    *,
    keep: str | Collection[str] | None = None,
    metric: Any = None,
    inv_metric: Any = None,
    fixed_param: bool = False,
    threads_per_chain: int | None = None,
    device: Any = "auto",
    opencl_ids: Sequence[int] | None = None,
    precision: str = "auto",
    **choices: Any,
) -> Call:
    """`choices` are those of `Settings`, where None is the default. `keep` names the variables to keep."""
    if switch("fixed_param", fixed_param):
        choices["adapt_engaged"] = False
    settings = settings_of(inits, **metric_settings(metric, inv_metric), **choices)
    if fixed_param:
        _refuse_tuning(settings)
    if threads_per_chain is not None:
        threads_per_chain = whole_number("threads_per_chain", threads_per_chain, 1)
    return Call(
        source=with_includes(model._program.sources),
        stancode=model.code(),
        data=as_mapping(data, "data"),
        settings=settings,
        inits=(),
        keep=_names_to_keep(keep, model._program),
        fixed=fixed_param,
        devices=[
            model._default_device if each == AUTO else each for each in requested_ids(device, opencl_ids)
        ],
        precision=precision,
        threads=threads_per_chain,
    )


def _completed(call: Call, inits: Inits, target: BoundModel) -> Call:
    """With what only the target can tell."""
    settings = call.settings
    starts = inits_by_chain(inits, target, settings)
    call = replace(call, inits=[start for start in starts for _ in range(settings.chains // settings.starts)])
    return call if target.dim else replace(call, fixed=True, settings=replace(settings, save_warmup=False))


def _names_to_keep(keep: Any, program: language.Program) -> list[str] | None:
    if keep is None:
        return None
    names = list(keep) if isinstance(keep, Collection) and not isinstance(keep, str) else [keep]
    declared = [each.name for each in interface.outputs(program)]
    for name in names:
        if name not in declared:
            close = "".join(
                f"Did you mean `{each}`? " for each in difflib.get_close_matches(str(name), declared, 1)
            )
            raise SamplingError(
                f"`variables` names `{name}`, which the program does not declare.",
                hint=f"{close}It takes whole parameters, transformed parameters and generated quantities.",
            )
    return [name for name in declared if name in names]


def _refuse_tuning(settings: Settings) -> None:
    given = [name for name in _TUNING if getattr(settings, name) not in (0, getattr(Settings, name))]
    if given or settings.inv_metric is not None:
        name = given[0] if given else "inv_metric"
        raise SamplingError(
            f"`{name}` has no meaning with `fixed_param=True`, since the parameters do not move."
        )
