"""The schemas of a checkpoint. Every later release must read these names, so a new field needs a default."""

from typing import Final

import numpy as np

from stannite.bound.tables import Shaped
from stannite.errors import Source
from stannite.inference import Settings
from stannite.inference.nuts.snapshots import PortableState, Snapshot, Tally
from stannite.inference.warmup.inverse_metric import InverseMetric
from stannite.results.contents import Attachment
from stannite.sampling.calls import Call
from stannite.sampling.layouts import Layout
from stannite.sampling.plans import Plan
from stannite.sampling.records import Log, Record
from stannite.support.schema import PLAIN, many, record

_SETTINGS: Final = record(
    Settings,
    """chains chain_ids seed iter_warmup iter_sampling thin save_warmup adapt_engaged adapt_delta max_treedepth
    step_size metric inv_metric share_adaptation superchains init_radius parallel_chains progress""",
    inv_metric=PLAIN._replace(saved=lambda table: None if table is None else np.asarray(table, float)),
)
CALL_SCHEMA: Final = record(
    Call,
    "source stancode data settings inits keep fixed devices precision threads",
    source=record(Source, "name text"),
    settings=_SETTINGS,
)
LAYOUT_SCHEMA: Final = record(
    Layout, "statistics variables outer_axes", variables=many(record(Shaped, "name shape is_integer"), list)
)
ATTACHMENT_SCHEMA: Final = record(Attachment, "description data")

_SNAPSHOT: Final = record(
    Snapshot,
    "tally delivered waiting witnesses=check_draws standing=state buffers",
    tally=record(Tally, "iteration gradients warmup_gradients divergences rejections warmup_rejections"),
    standing=record(
        PortableState,
        "position step_size shortest_turn=turn_delay metric",
        metric=record(InverseMetric, "scales directions=eigenvectors stretches=root_eigenvalues"),
    ),
)
RECORD_SCHEMA: Final = record(
    Record,
    "snapshot plan log seconds",
    snapshot=_SNAPSHOT,
    plan=record(
        Plan,
        """device device_name precision on_host quantities_device quantities_on_host offloads blas_threads
        version compiler hardware""",
    ),
    log=record(Log, "printed generated rejections lost_in_warmup lost first_loss notes"),
)
