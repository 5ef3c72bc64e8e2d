"""What compiled functions and the host agree on.

A function takes a table with a pointer for each external buffer, and its thread's *context*. It returns 0,
the number of the site that failed, or a `Trouble`.
"""

from enum import IntEnum
from typing import Final


class Context(IntEnum):
    """The 64-bit words of a context."""

    ARENA = 0  # memory for arrays whose size is not a small constant
    ARENA_END = 1
    ARENA_NEEDED = 2  # where the allocation that did not fit would have ended
    TAPE = 3
    TAPE_END = 4
    LOG = 5  # where the next report goes
    LOG_END = 6
    ALLOCATE = 7  # the host's allocator, for buffers that `prepare` exports
    POOL = 8  # the workers that help this thread, or null
    STACK_FLOOR = 9
    YIELD = 10  # the system's function to give up a time slice
    POLL = 11  # not 0 when the host wants a word; another thread sets it
    ANSWER = 12  # the host's function that then says whether to leave


class Pool(IntEnum):
    """The 64-bit words through which a thread hands tasks to its workers."""

    UNCLAIMED = 0
    FUNCTION = 1
    BUFFERS = 2
    FAILED = 3
    QUIT = 4
    FINISHED = 16  # on a cache line of its own


class Phase(IntEnum):
    """The 64-bit words that describe one stage of chains in lockstep. A *job* is a task of one chain, or of all."""

    FUNCTION = 0
    TABLES = 1  # each chain's table of buffers
    SKIPPED = 2  # a flag for each chain
    JOBS = 3
    JOBS_IN_A_TASK = 4
    CHAINS_IN_A_JOB = 5
    ROUNDS = 6  # of a task


class Trouble(IntEnum):
    """After the first three the host supplies more memory and runs the function again."""

    ARENA_FULL = -1
    TAPE_FULL = -2
    LOG_FULL = -3
    TOO_DEEP = -4
    NO_MEMORY = -5
    SHARED_TASK = -6  # one of the tasks that threads shared has failed; the host never sees this
    CUT_SHORT = -7


FATAL: Final = 1 << 24  # added to the number of a site that must stop the run
LARGEST_ARRAY: Final = 2.0**40  # elements
STACK_BYTES: Final = 1 << 20  # for recursion: Python's threads have 2 MB on Windows, and more elsewhere
