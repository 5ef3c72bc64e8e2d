"""Which tile a product gets on a device. Large products try the candidates once, and the disk keeps the winner."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Final

import numpy as np
import pyopencl as cl

from stannite.backends.cache import Artifact, cached
from stannite.backends.opencl.dense import products
from stannite.backends.opencl.dense.matrix import Matrix
from stannite.backends.opencl.dense.products import Product
from stannite.backends.opencl.dense.programs import Batch, Programs, Routine
from stannite.backends.opencl.dense.tiles import PORTABLE, SERIAL, Tile, for_tensor_cores, mma_rows
from stannite.support.errors import warn

_FLOPS_FOR_A_UNIT: Final = 1 << 27  # from which a product repays tuning
_HEAVY: Final = 1 << 21  # elements of `a`, from which a product repays a variant of its own
_MANY_COLUMNS: Final = 512
_TRIAL_SIDE: Final = 128
_TRIAL_TERMS: Final = 1024


def _cost_of_columns(columns: int, tile: Tile) -> int:
    """Each tile also fetches its rows of `a`, which takes about as long as 24 columns do."""
    return -(-columns // tile.columns) * (tile.columns + 24)


class Tuner:
    def __init__(self, programs: Programs) -> None:
        self.programs, self.handle = programs, programs.device.handle
        self.families = [PORTABLE, SERIAL]
        if programs.precision == "double" and (height := mma_rows(self.handle)):
            self.families.insert(0, for_tensor_cores(height))
        self._verdicts: dict[tuple[Tile, bool, bool], bool] = {}

    def tile_for(self, product: Product) -> Tile:
        candidates = self._candidates(product)
        return self._fastest(product, candidates) if len(candidates) > 1 else candidates[0]

    def longest_task(self, product: Product) -> int | None:
        """It suits a middling candidate, and not the fastest: no timing may change a bit of the result."""
        candidates = self._candidates(product)
        return products.longest_task(self.programs, product, candidates[len(candidates) // 2])

    def _candidates(self, product: Product) -> tuple[Tile, ...]:
        return next(tiles for tiles in self._preferences(product) if self._works(product, tiles[0]))

    def _preferences(self, product: Product) -> Iterator[tuple[Tile, ...]]:
        columns, units = product.usual_columns, self.handle.max_compute_units
        rows, terms = product.a.shape
        for tiles in self.families:
            if columns <= 2 * tiles.thin.columns:
                yield (tiles.thin,)
            elif columns < _MANY_COLUMNS and rows * terms >= _HEAVY:
                yield (min((tiles.usual, *tiles.narrow), key=partial(_cost_of_columns, columns)),)
            elif product.usual_elements < units * tiles.usual.rows * tiles.usual.columns // 2:
                yield (tiles.small,)
            elif self._is_large(product, tiles.usual):
                yield (tiles.usual, *tiles.large)
            else:
                yield (tiles.usual,)

    def _is_large(self, product: Product, tile: Tile) -> bool:
        if min(product.c.shape) < _MANY_COLUMNS:
            return False
        flops = 2 * product.usual_terms(tile)[0] * tile.rows * tile.columns
        return flops >= _FLOPS_FOR_A_UNIT * max(8, int(self.handle.max_compute_units))

    def _works(self, product: Product, tile: Tile) -> bool:
        programs = self.programs
        if tile.group > programs.largest_group:
            return False
        if tile.local_bytes(programs.real.itemsize) >= self.handle.local_mem_size:
            return False
        key = (tile, product.a.transposed, product.b.transposed)
        if key not in self._verdicts:
            self._verdicts[key] = not tile.mma_rows or self._gives_a_known_answer(product, tile)
        return self._verdicts[key] and products.build(programs, product, tile) is not None

    def _trial(self, like: Product, tile: Tile, a: np.ndarray, b: np.ndarray) -> tuple[Routine, Matrix]:
        """The product of these arrays, lying as the operands of `like` do, so that no other variant is built."""

        def placed(values: np.ndarray, transposed: bool) -> Matrix:
            stored = np.asfortranarray(values.T if transposed else values, self.programs.real)
            return Matrix(self.programs.upload(stored), 0, stored.shape[0], stored.shape[1], 0, transposed)

        routine, c = Routine(), Matrix(self.programs.allocate(len(a) * b.shape[1]), 0, len(a), b.shape[1])
        product = Product(placed(a, like.a.transposed), placed(b, like.b.transposed), c)
        products.add(self.programs, routine, product, Batch(), tile, None)
        return routine, c

    def _gives_a_known_answer(self, like: Product, tile: Tile) -> bool:
        """Inline PTX is outside OpenCL's standard. These sums are exact in double precision, and only there."""
        random, terms = np.random.default_rng(0), 2 * tile.depth + 1
        a = random.integers(-(1 << 20), 1 << 20, (tile.rows, terms))
        b = random.integers(-(1 << 20), 1 << 20, (terms, tile.columns))
        found = np.zeros((tile.columns, tile.rows))
        try:
            if not products.build(self.programs, like, tile):
                return False
            routine, c = self._trial(like, tile, a, b)
            routine.enqueue(queue := cl.CommandQueue(self.programs.context))
            cl.enqueue_copy(queue, found, c.buffer)
        except cl.Error:
            found.fill(np.nan)
        if not (right := np.array_equal(found.T, a @ b)):
            warn(
                f"The driver of {self.programs.device.name} fails on its tensor cores, so they are not used."
            )
        return right

    def _fastest(self, like: Product, candidates: tuple[Tile, ...]) -> Tile:
        def tune() -> Artifact:
            usable = [tile for tile in candidates if self._works(like, tile)]
            return Artifact({"tile": min(usable, key=lambda tile: self._seconds(like, tile))}, b"")

        device = [self.programs.device.name, self.handle.driver_version, self.programs.largest_group]
        variant = [self.programs.precision, like.a.transposed, like.b.transposed]
        return Tile(*cached(["tile", *device, *variant], tune).manifest["tile"])

    def _seconds(self, like: Product, tile: Tile) -> float:
        """Each compute unit gets the same share, of six of the largest tiles."""
        a = np.broadcast_to(0.7, (12 * _TRIAL_SIDE, _TRIAL_TERMS))
        b = np.broadcast_to(0.3, (_TRIAL_TERMS, -(-self.handle.max_compute_units // 2) * _TRIAL_SIDE))
        routine, _ = self._trial(like, tile, a, b)
        queue, times = cl.CommandQueue(self.programs.context), []
        for _ in range(3):
            start = time.perf_counter()
            routine.enqueue(queue)
            queue.finish()
            times.append(time.perf_counter() - start)
        return min(times)
