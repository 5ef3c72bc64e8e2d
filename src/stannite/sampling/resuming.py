"""Fits from a checkpoint alone: its draws so far, or its run taken to the end."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from stannite import language
from stannite.backends.devices import AUTO, requested_ids
from stannite.backends.transcript import errors_with_printed
from stannite.errors import DataError
from stannite.results import Fit
from stannite.results.files import FilePath, local_path
from stannite.sampling.assembly import assemble, how_to_go_on, partial_note, usable_chains
from stannite.sampling.changes import require_same
from stannite.sampling.checkpoints import opened
from stannite.sampling.folders import CALL, read_folder
from stannite.sampling.nuts import Drawn
from stannite.sampling.records import Progress
from stannite.sampling.running import Means, Runner
from stannite.sampling.stopping import Stop
from stannite.sampling.stores import FileStore, is_worth_mapping


def resume(
    checkpoint: FilePath,
    *,
    iter_sampling: int | None = None,
    device: Any = None,
    time_limit: float | None = None,
    progress: bool = True,
) -> Drawn:
    """Go on with the call that a checkpoint holds. A `device` moves the chains there, in any precision it has."""
    stop, folder = Stop(time_limit), _existing(checkpoint)
    with errors_with_printed(), stop.enforced(), opened(folder) as held:
        assert held.found
        call = held.found.call
        length = call.settings.iter_sampling if iter_sampling is None else iter_sampling
        settings = replace(call.settings, iter_sampling=length, progress=progress, parallel_chains=None)
        call = replace(call, settings=settings, threads=None)
        if held.found.records:
            require_same(folder, held.found.call, call)
        if device is not None:
            call = replace(call, devices=requested_ids(device, None), precision=AUTO)
        runner = Runner(language.load(call.source), call, Means(stop, held), moved=device is not None)
        return Drawn(runner.fit(call, held.found.attachment), held.found.attachment)


def draws_so_far(checkpoint: FilePath) -> Drawn:
    """It compiles nothing, needs no device and changes nothing, so the run may be under way."""
    folder = _existing(checkpoint)
    saved = read_folder(folder)
    assert saved
    call, progress, note = saved.call, Progress(dict(saved.records), {}), None
    if not all(progress.is_over(each, call.settings) for each in range(call.settings.chains)):
        if not usable_chains(call, progress)[0]:
            message = f"The checkpoint {str(folder)!r} has no draws after warm-up yet."
            raise DataError(message, hint=how_to_go_on(folder))
        note = partial_note(call, progress, None, folder)
    with (folder / saved.draws_file).open("rb", buffering=0) as file:
        mapped = FileStore(file, Path(tempfile.gettempdir()), saved.shape)
        store = mapped if is_worth_mapping(saved.shape) else mapped.in_memory(saved.records)
        return Drawn(Fit(**assemble(call, saved.layout, progress, store, note)), saved.attachment)


def _existing(checkpoint: FilePath) -> Path:
    folder = local_path(checkpoint)
    if not (folder / CALL).is_file():
        hint = "Give the folder that `checkpoint=` or `--checkpoint` named."
        raise DataError(f"There is no checkpoint in {str(checkpoint)!r}.", hint=hint)
    return folder
