"""What a long run can rely on: kills, the cost of checkpoints, prompt stops, flat memory, and threads."""

import argparse
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import stannite as st
from stannite.api import formula_runs
from stannite.inference.nuts.sampler import Sampler
from stannite.runs import checkpoints, driver
from stannite.runs.checkpoint_files import read_folder
from stannite.runs.stores import MemoryStore

WIDE = """
data { int n; int rows; int width; vector[rows] y; }
parameters { vector[n] x; }
model { x ~ std_normal(); y ~ student_t(4, x[1], 1); }
generated quantities { vector[width] z; for (i in 1:width) z[i] = normal_rng(x[1], 1); }
"""
QUIET = {"progress": False, "seed": 1}


def wide_data(n=1, rows=1, width=1):
    return {"n": n, "rows": rows, "width": width, "y": np.random.default_rng(1).normal(size=rows)}


def calls_fit(device, seed, formula="calls ~ hour + (1 | desk)", **arguments):
    rng = np.random.default_rng(seed)
    desk, hour = rng.integers(12, size=300), rng.normal(size=300)
    table = {
        "calls": rng.poisson(np.exp(1 + 0.3 * hour + rng.normal(0, 0.4, 12)[desk])),
        "hour": hour,
        "desk": desk,
    }
    return st.brm(
        formula, table, "poisson", seed=seed, device=device, progress=False, **{"iter": 1000} | arguments
    )


def are_same(fit, other):
    return (
        fit.draws().equals(other.draws())
        and np.array_equal(fit.step_size, other.step_size)
        and np.array_equal(fit.inv_metric, other.inv_metric)
    )


def iterations(records):
    return sum(record.snapshot.tally.iteration for record in records)


def victim(folder, device, seed, began, saved):
    """It saves without rest, so that many kills fall in a save, and tells of each that has finished."""
    checkpoints.SHORTEST_INTERVAL, checkpoints._WORK_FOR_A_SAVE = 0.005, 0
    write, begin = checkpoints.Checkpoint._write_chains, checkpoints.Checkpoint.begin

    def told(checkpoint, noted, **options):
        write(checkpoint, noted, **options)
        saved.value = iterations(record for record, _ in noted.values())

    def beginning(*arguments, **options):
        began.value = 1
        return begin(*arguments, **options)

    checkpoints.Checkpoint._write_chains, checkpoints.Checkpoint.begin = told, beginning
    with warnings.catch_warnings(action="ignore"):
        calls_fit(device, seed, iter=3000, warmup=1500, checkpoint=folder)


def kills(device, count):
    context, rng = multiprocessing.get_context("forkserver"), np.random.default_rng(1)
    context.set_forkserver_preload(["stannite.api.formulas", "arviz_stats.base"])
    killed = in_a_save = lost = changed = runs = 0
    while killed < count:
        runs += 1
        start = time.perf_counter()
        whole = calls_fit(device, runs, iter=3000, warmup=1500)
        seconds = time.perf_counter() - start if runs > 1 else 0.5
        with tempfile.TemporaryDirectory() as folder:
            saved = context.RawValue("q", 0)
            while killed < count and saved.value < 4 * 3000:
                began = context.RawValue("q", 0)
                child = context.Process(target=victim, args=(folder, device, runs, began, saved))
                child.start()
                while not began.value and child.is_alive():
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.5 * seconds))
                child.kill()
                child.join()
                if child.exitcode > 0:
                    raise SystemExit("A run failed by itself.")
                killed += child.exitcode < 0
                in_a_save += any(Path(folder).glob(".*.tmp"))
                found = read_folder(Path(folder))
                lost += iterations(found.records.values() if found else ()) < saved.value
            changed += not are_same(calls_fit(device, runs, iter=3000, warmup=1500, checkpoint=folder), whole)
    print(
        f"{killed} kills in {runs} runs, {in_a_save} in a save: {lost} checkpoints lost, {changed} runs changed"
    )


class Meter:
    """Counts the time in storing draws and in checkpoints, since two runs differ by more than that from noise."""

    def __init__(self):
        self.cpu, self.waiting, self._inside = [], [], threading.local()
        for owner, names in (
            (checkpoints, ["require_ours"]),
            (checkpoints.Checkpoint, ["__init__", "begin", "write", "note", "save_if_due", "save"]),
            (checkpoints.Checkpoint, ["_write_call", "_write_chains"]),
            (formula_runs, ["origin_of"]),
            (driver, ["plain_data"]),
            (Sampler, ["buffers"]),
            (MemoryStore, ["write"]),
        ):
            for name in names:
                setattr(owner, name, self._counted(getattr(owner, name)))
        entering = checkpoints.locked

        @contextmanager
        def locked(folder):
            with ExitStack() as stack:
                yield self._counted(stack.enter_context)(entering(folder))

        checkpoints.locked = locked

    def _counted(self, function):
        def call(*arguments, **options):
            if getattr(self._inside, "counting", False):
                return function(*arguments, **options)
            self._inside.counting, cpu, wall = True, time.thread_time(), time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                self._inside.counting = False
                self.cpu.append(time.thread_time() - cpu)
                if threading.current_thread() is threading.main_thread():
                    self.waiting.append(time.perf_counter() - wall)

        return call

    def measure(self, fit, saving):
        """Seconds: of the run, of the CPU in storing, of the CPU in all, and of the caller's waiting."""
        with tempfile.TemporaryDirectory() as folder:
            self.cpu.clear()
            self.waiting.clear()
            wall, cpu = time.perf_counter(), time.process_time()
            fit(checkpoint=folder if saving else None)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return wall, sum(self.cpu), cpu, sum(self.waiting)

    def report(self, name, fit, repeats):
        (_, usual, _, _), (wall, storing, cpu, waiting) = (
            np.median([self.measure(fit, saving) for _ in range(repeats)], axis=0) for saving in (False, True)
        )
        print(
            f"{name}: {wall:.2f} s; a checkpoint adds {1e3 * (storing - usual):.1f} ms to {cpu:.2f} s of CPU "
            f"({(storing - usual) / cpu:.2%}); the caller waits {1e3 * waiting:.1f} ms ({waiting / wall:.2%})",
            flush=True,
        )


def cost(device, count):
    model, meter = st.Model(code=WIDE), Meter()
    calls_fit(device, 1)
    for length in (1000, 6000, 20_000):
        meter.report(f"a small formula, iter={length}", partial(calls_fit, device, 1, iter=length), 5)
    for sizes, length in (((2000, 50_000, 2000), 1000), ((10_000, 1, 1), 1000)):
        fit = partial(model.sample, wide_data(*sizes), device=device, **QUIET)
        fit(iter_warmup=20, iter_sampling=1)
        meter.report(f"parameters, rows, quantities = {sizes}", partial(fit, iter_sampling=length), 1)


def stops(device, count):
    model, sent = st.Model(code=WIDE), []

    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGTERM)

    fixed = {"adapt_engaged": False, "iter_warmup": 0, "max_treedepth": 1, "inits": 0, "variables": "x"}
    for name, sizes in (
        ("quick", {}),
        ("slow gradients", {"rows": 2 * 10**7}),
        ("slow quantities", {"width": 10**7}),
    ):
        data = wide_data(**sizes)
        model.sample(data, device=device, iter_sampling=1, step_size=1e-4, **fixed, **QUIET)
        threading.Timer(4, interrupt).start()
        thin = 1 if sizes else 1000
        fit = model.sample(
            data, device=device, iter_sampling=10**6 * thin, thin=thin, step_size=1e-4, **fixed, **QUIET
        )
        print(
            f"{name}: a fit of {fit.variable('x').size} draws {time.perf_counter() - sent[-1]:.2f} s after SIGTERM"
        )


def memory(device, count):
    """PoCL's buffers are in the process's memory too. On a GPU, watch the driver's own figure beside this."""
    process = psutil.Process()
    for kind in ("one program", "a new program each time")[: 1 + (device == "cpu")]:
        sizes = []
        for number in range(2 * count):
            code = WIDE if kind == "one program" else WIDE.replace("(4,", f"({4 + np.random.rand()},")
            st.Model(code=code).sample(
                wide_data(3, 100_000, 3),
                device=device,
                chains=2,
                iter_warmup=10,
                iter_sampling=10,
                max_treedepth=2,
                **QUIET,
            )
            if (number + 1) % (count // 5) == 0:
                sizes.append(round(process.memory_info().rss / 1e6))
        gc.collect()
        print(f"{kind}, MB after each {count // 5} fits: {sizes}; {process.num_fds()} open files")


def threads(device, count):
    formulas = [
        "calls ~ hour + (1 | desk)",
        "calls ~ hour",
        "calls ~ s(hour, k = 5)",
        "calls ~ (hour | desk)",
    ]
    jobs = [(seed, formulas[seed % 4]) for seed in range(count // 6)]
    results = []
    for workers in (8, 1):
        with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(workers) as pool:
            os.environ["STANNITE_CACHE_DIR"] = cache
            results.append(list(pool.map(lambda job: calls_fit(device, *job, iter=200, chains=2), jobs)))
    same = sum(map(are_same, *results))
    print(f"{same} of {len(jobs)} fits on 8 threads, from an empty cache, equal those made one by one")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (kills, cost, stops, memory, threads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, default=100, help="kills; twice as many fits")
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", st.StanniteWarning)
    parts[chosen.part](chosen.device, chosen.count)
