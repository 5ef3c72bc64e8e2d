"""Runs a CPU's chains in lockstep, so that they share one read of a wide table that is too large for the cache.

A thread takes a few rows for all chains in turn, while they are still in its cache. The code is that of a single
chain, so the draws are the same either way. Other models would lose more by waiting than they gain.
"""

import ctypes
from collections.abc import Sequence
from typing import Final

import numpy as np

from stannite.backends.cpu.abi import Phase
from stannite.backends.cpu.runtime import Chain, CpuEngine, CpuProgram
from stannite.backends.cpu.workspace import Workspace, address_of
from stannite.backends.engine import HALTED

# Chains read this much data from a cache, and so gain nothing by waiting for each other.
CACHED_BYTES: Final = 1 << 24
_TASKS_FOR_A_THREAD: Final = 2  # with fewer, threads would be idle unless they took the chains apart

_RunPhases = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def pays(model: CpuProgram, chains: int) -> bool:
    """A program that does not allow lockstep lists no tables."""
    stages = zip(model.manifest["tables"], model.sizes.tasks, strict=False)
    names = {name for tables, tasks in stages if tasks for name in tables}
    return chains > 1 and sum(model.arrays[name].nbytes for name in names) > CACHED_BYTES


class LockstepEngine(CpuEngine):
    lockstep = True

    def __init__(self, model: CpuProgram, algorithm: CpuProgram, chains: int, threads: int) -> None:
        """`threads` is for all chains together."""
        self.workspace = Workspace(helpers=min(threads, chains * max(model.sizes.tasks)) - 1)
        super().__init__(model, algorithm, [Chain(model, self.workspace) for _ in range(chains)])
        self.run_phases = _RunPhases(algorithm.address_of("run_phases"))
        self.skipped = np.zeros(chains, np.int64)
        self.model_tables = np.array([chain.table_address for chain in self.chains], np.int64)
        self.algorithm_tables = np.array([*map(address_of, self.tables)], np.int64)

        def phase(function: int, tables: int, tasks: int = 1, rounds: int = 1) -> list[int]:
            together = chains if tasks >= _TASKS_FOR_A_THREAD * threads else 1
            words = {
                Phase.FUNCTION: function,
                Phase.TABLES: tables,
                Phase.SKIPPED: address_of(self.skipped),
                Phase.JOBS: tasks * chains // together,
                Phase.JOBS_IN_A_TASK: chains // together,
                Phase.CHAINS_IN_A_JOB: together,
                Phase.ROUNDS: rounds,
            }
            return [words[each] for each in Phase]

        gradient = [
            phase(model.address_of(f"task{number}"), address_of(self.model_tables), *extent)
            for number, extent in enumerate(zip(model.sizes.tasks, model.sizes.items, strict=True))
        ]
        step = phase(algorithm.address_of("step"), address_of(self.algorithm_tables))
        self.phases = np.array([*gradient, step], np.int64)

    def advance(self, chains: Sequence[int], leapfrog_steps: int) -> None:
        """A chain whose gradient fails, or needs more memory, takes that step again by itself."""
        workspace, arguments = self.workspace, (address_of(self.phases), self.workspace.address)
        halted = {chain: self.states[chain][HALTED].data for chain in chains}
        with self.chains[0].helped():
            for _ in range(leapfrog_steps):
                if not (moving := [chain for chain in chains if not halted[chain][0]]):
                    return
                self.skipped[:] = [chain not in moving for chain in range(len(self.chains))]
                workspace.clear_tape()
                try:
                    workspace.run(lambda: self.run_phases(*arguments, len(self.phases)))
                finally:
                    workspace.take_log()
                for chain in moving:
                    if self.skipped[chain]:
                        self.leap(chain, 1)
