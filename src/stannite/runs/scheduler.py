"""Keeps an engine busy in turns so short that a run can stop, or be saved, at any moment."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Final, TypeAlias

from stannite.backends.engine import HALTED
from stannite.backends.interrupts import CutShortError, thread_pool
from stannite.inference.nuts.sampler import Outbox, Sampler, next_length
from stannite.support.blas_threads import blas_limited_to
from stannite.support.errors import DataError, DeviceError, SamplingError, StanniteError

Due: TypeAlias = Callable[[], bool]

_TURN_SECONDS: Final = 0.05
_CLOSING_SECONDS: Final = 0.4  # for the variables of the last draws
# A device launches what is enqueued even after the last chain has halted; a CPU just returns.
_MOST_ENQUEUED_STEPS: Final = 256
_FEWEST_ENQUEUED_STEPS: Final = 16  # as the chains near their end
_MOST_NATIVE_STEPS: Final = 2**16


class Scheduler:
    """Without a sampler, it only delivers what the outbox holds. A chain that fails is left behind."""

    def __init__(self, sampler: Sampler | None, outbox: Outbox, threads: int) -> None:
        self.sampler, self.outbox, self.threads = sampler, outbox, threads
        self.chains = range(len(outbox.waiting))
        self.failures: dict[int, StanniteError] = {} if sampler is None else sampler.failures
        self._steps = [1] * len(self.chains)
        self._overlapped = 0.0

    @property
    def delivery_seconds(self) -> float:
        """The time so far in which draws were delivered and the chains stood still."""
        return sum(self.outbox.seconds) / self.threads - self._overlapped

    def advance(self, due: Due) -> None:
        """Until every chain has ended, or it is time to stop."""
        with thread_pool(self.threads, "stannite-chain") as pool:
            while not due():
                if self.sampler and self.sampler.engine.lockstep:
                    self._in_lockstep(self.sampler, pool, due)
                else:
                    self._in_turns(self.sampler, pool, due)
                if not self.sampler or any(self.sampler.is_moving(chain) for chain in self.chains):
                    break
                # The rounding of a BLAS depends on its threads.
                with self.blaming(self.chains), blas_limited_to(1):
                    if not self.sampler.resume(lambda fit, each: pool.map(blas_limited_to(1)(fit), each)):
                        break
            if self.sampler:
                with self.blaming(self.chains):
                    self.sampler.poll_all(self.chains, empty=True)
            closing = time.monotonic() + _CLOSING_SECONDS
            self._in_turns(None, pool, lambda: due() and time.monotonic() > closing)

    @contextmanager
    def blaming(self, chains: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except CutShortError:
            pass  # the run is due to stop, and whoever goes on with it repeats that gradient or those draws
        except (DataError, DeviceError, SamplingError) as error:
            for chain in chains:
                self.failures.setdefault(chain, error)

    def _in_lockstep(self, sampler: Sampler, pool: ThreadPoolExecutor, due: Due) -> None:
        """The host delivers one turn's draws while the device takes the next."""
        steps = 1
        while not due() and (moving := [chain for chain in self.chains if sampler.is_moving(chain)]):
            start, seconds, before = time.perf_counter(), 0.0, self.delivery_seconds
            with self._working(None, pool, due), self.blaming(moving):
                sampler.engine.advance(moving, steps)
                sampler.engine.read_all(HALTED)  # waits for the device
                seconds = time.perf_counter() - start
            self._overlapped += min(self.delivery_seconds - before, seconds)
            steps = next_length(steps, seconds, _TURN_SECONDS, _MOST_ENQUEUED_STEPS)
            if not self.failures.keys() >= {*moving}:
                with self.blaming(moving):
                    sampler.poll_all(moving)
                    sampler.check_first_draws()
            steps = min(steps, max(_FEWEST_ENQUEUED_STEPS, *map(sampler.steps_left, moving)))
        for chain in self.chains:
            with self.blaming([chain]):
                sampler.receive(chain)
        self._in_turns(None, pool, due)

    def _in_turns(self, sampler: Sampler | None, pool: ThreadPoolExecutor, due: Due) -> None:
        """Chains that outnumber the threads take turns, so that all have draws whenever the run stops."""
        with self._working(sampler, pool, due):
            pass

    @contextmanager
    def _working(self, sampler: Sampler | None, pool: ThreadPoolExecutor, due: Due) -> Iterator[None]:
        """The threads take their turns during the block, and its end waits for them."""

        def is_busy(chain: int) -> bool:
            has_draws = self.outbox.is_ready(chain) or self._has_arriving(chain)
            return has_draws or bool(sampler and sampler.is_moving(chain))

        def work() -> None:
            while not (due() or abandoned.is_set()):
                try:
                    chain = queue.popleft()
                except IndexError:
                    return
                self._turn(sampler, chain)
                if is_busy(chain):
                    queue.append(chain)

        queue, abandoned = deque(filter(is_busy, self.chains)), threading.Event()
        workers = [pool.submit(work) for _ in range(min(self.threads, len(queue)))]
        try:
            yield
            for worker in as_completed(workers):
                worker.result()
        finally:
            abandoned.set()

    def _has_arriving(self, chain: int) -> bool:
        return bool(self.sampler and chain in self.sampler.arriving and chain not in self.failures)

    def _turn(self, sampler: Sampler | None, chain: int) -> None:
        if self.sampler and self._has_arriving(chain):
            with self.blaming([chain]):
                self.sampler.receive(chain)
        elif self.outbox.is_ready(chain):
            with self.blaming([chain]):
                self.outbox.hand_over(chain)
        elif sampler:
            with self.blaming([chain]):
                start, before = time.perf_counter(), sampler.tally(chain).gradients
                sampler.engine.advance([chain], self._steps[chain])
                seconds = time.perf_counter() - start
                sampler.poll(chain)
                done = sampler.tally(chain).gradients - before
                self._steps[chain] = next_length(done, seconds, _TURN_SECONDS, _MOST_NATIVE_STEPS)
