"""Measures the CPU for the cost model."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import numpy as np

from stannite.backends.cpu.runtime import CpuBackend
from stannite.backends.speeds import CpuSpeeds, quickest, remembered
from stannite.ir.buffer import Buffer
from stannite.ir.builder import Array, Builder
from stannite.ir.elementary import exp, log1p
from stannite.ir.expr import REAL, wrap
from stannite.ir.program import Plan, Stage
from stannite.support.blas_threads import blas_limited_to
from stannite.support.cores import usable_cores

_ELEMENTS: Final = 4096
_ROUNDS: Final = 100


def _arithmetic() -> tuple[Plan, int]:
    """A loop like a likelihood's, and its steps."""
    builder, stages = Builder(), list[Stage]()
    values = Array(builder, Buffer("values", REAL, (wrap(_ELEMENTS),)))
    with builder.stage(stages), builder.loop(_ROUNDS), builder.loop(_ELEMENTS, parallel=True) as i:
        values[i] = log1p(exp(-values[i]))
    return Plan((), tuple(stages), (values.buffer,)), _ROUNDS * _ELEMENTS * (exp.cost + log1p.cost + 3)


def cpu_speeds() -> CpuSpeeds:
    backend, cores = CpuBackend(), usable_cores()

    def measure() -> CpuSpeeds:
        plan, steps = _arithmetic()
        loaded = backend.load(backend.compile(plan, ()), (), {})
        with ThreadPoolExecutor(cores) as pool:
            times = pool.map(
                lambda machine: quickest(machine.run, tries=8), [loaded.machine(1, 1) for _ in range(cores)]
            )
            arithmetic = statistics.median(times)
        matrix, source = np.full((256, 256), 0.5), np.ones(1 << 23)
        with blas_limited_to(1):
            product = quickest(lambda: matrix @ matrix, tries=8)
        return CpuSpeeds(
            steps / arithmetic, 2 * len(matrix) ** 3 / product, source.nbytes / quickest(source.max)
        )

    return CpuSpeeds(*remembered([backend.identity, cores], measure))
