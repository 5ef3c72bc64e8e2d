"""One path of Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022).

Each point of an L-BFGS path has a normal, from its estimate of the curvature; the one with the highest ELBO is
kept. Unlike in the paper, all ELBOs of a path use the same noise, so that chance plays less part in the choice.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import Final, NamedTuple

import numpy as np

from stannite.inference.optimize.maximize import LimitedMemory, Point, Termination, Tolerances, maximize
from stannite.inference.optimize.searches import Search
from stannite.inference.variational.normals import Normal
from stannite.support.arrays import Floats

_LEAST_CURVATURE: Final = 1e-12


class Path(NamedTuple):
    normal: Normal | None  # None if the model rejects most draws of each
    cut_short: bool  # the iterations ran out, and the last normal was the best


def follow_path(
    start: Floats, noise: Floats, history_size: int, iterations: int, tolerances: Tolerances
) -> Search[Path]:
    """`noise` has a row of standard normals for each draw of an ELBO."""
    pairs: deque[tuple[Floats, Floats]] = deque(maxlen=history_size)
    diagonal = np.ones(len(start))
    best, best_elbo, best_point = None, -math.inf, None

    def consider(point: Point) -> Search[None]:
        nonlocal best, best_elbo, best_point
        normal = local_normal(point, diagonal, pairs)
        if normal and (elbo := (yield from normal.elbo(noise))) > best_elbo:
            best, best_elbo, best_point = normal, elbo, point

    def visit(before: Point, after: Point) -> Search[None]:
        nonlocal diagonal
        step, fall = after.position - before.position, before.gradient - after.gradient
        if step @ fall > _LEAST_CURVATURE * (fall @ fall):
            pairs.append((step, fall))
            diagonal = _updated_diagonal(diagonal, step, fall)
        yield from consider(after)

    optimum = yield from maximize(start, LimitedMemory(history_size), tolerances, iterations, visit)
    if not optimum.iterations:
        yield from consider(optimum.point)
    return Path(best, optimum.termination is Termination.OUT_OF_ITERATIONS and best_point is optimum.point)


def _updated_diagonal(diagonal: Floats, step: Floats, fall: Floats) -> Floats:
    """The diagonal of a BFGS update of the rescaled diagonal Hessian (Gilbert and Lemaréchal 1989)."""
    product = step @ fall
    precision = (fall**2 @ diagonal) / (product * diagonal)
    updated = 1 / (precision + fall**2 / product - (precision * step) ** 2 / (precision @ step**2))
    return updated if ((updated > 0) & np.isfinite(updated)).all() else diagonal


def local_normal(point: Point, diagonal: Floats, pairs: Iterable[tuple[Floats, Floats]]) -> Normal | None:
    """Its covariance is `diagonal` after a BFGS update by each pair, held as a diagonal and a low-rank part."""
    scales = np.sqrt(diagonal)
    history = np.array(list(pairs)).reshape(-1, 2, len(diagonal))
    steps, falls = history[:, 0] / scales, history[:, 1] * scales
    # In these units the updates start from the identity, and change it only in the span of the pairs.
    basis = np.linalg.qr(np.concatenate([steps, falls]).T).Q
    identity = covariance = np.eye(basis.shape[1])
    for step, fall in zip(steps @ basis, falls @ basis, strict=True):
        projection = identity - np.outer(step, fall) / (step @ fall)
        covariance = projection @ covariance @ projection.T + np.outer(step, step) / (step @ fall)
    try:
        factor = np.asarray(np.linalg.cholesky(covariance), np.float64)
    except np.linalg.LinAlgError:
        return None

    def apply(matrix: Floats, rows: Floats) -> Floats:
        return scales * (rows + rows @ basis @ (matrix - identity).T @ basis.T)

    return Normal(
        mean=point.position + apply(covariance, scales * point.gradient),
        scale=lambda noise: apply(factor, noise),
        log_volume=float(np.log(scales).sum() + np.log(np.diag(factor)).sum()),
    )
