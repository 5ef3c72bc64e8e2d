"""Seeded data for the programs in this folder: make(NAME, scale) returns a dict for Stan."""

import numpy as np
from scipy.signal import lfilter
from scipy.spatial import KDTree
from scipy.special import expit, ndtr


def chain(rng, tracks, steps, states):
    moves = rng.random((tracks, steps)) < 0.1
    return np.cumsum(moves * rng.integers(1, states, size=moves.shape), axis=1) % states


def hmm_panel(rng, scale):
    n = int(2_000 * scale)
    return {"N": n, "T": 200, "K": 3, "step": rng.lognormal(1.5 * chain(rng, n, 200, 3) - 1.5, 0.5)}


def hmm_long(rng, scale):
    t = int(200_000 * scale)
    return {"T": t, "K": 3, "y": rng.normal(2.0 * chain(rng, 1, t, 3)[0] - 2, 0.7)}


def learning(rng, scale):
    n, t = int(2_000 * scale), 200
    rate, sharpness = ndtr(rng.normal(-0.5, 0.4, n)), 5 * ndtr(rng.normal(0, 0.4, n))
    value, choice, reward, who = np.zeros((n, 2)), np.zeros((n, t), int), np.zeros((n, t)), np.arange(n)
    for trial in range(t):
        arm = (rng.random(n) < expit(sharpness * (value[:, 1] - value[:, 0]))).astype(int)
        choice[:, trial], reward[:, trial] = (
            arm + 1,
            rng.random(n) < np.where(arm == trial // 50 % 2, 0.75, 0.25),
        )
        value[who, arm] += rate * (reward[:, trial] - value[who, arm])
    return {"N": n, "T": t, "trials": rng.integers(150, t + 1, n), "choice": choice, "reward": reward}


def pk_ode(rng, scale):
    n, times, dt = int(1_000 * scale), np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 10, 12]), 0.005
    (ka, vmax, volume), dose = rng.lognormal(0, 0.2, (3, n)), rng.choice([10.0, 20.0], n)
    gut, blood, path = dose.copy(), np.zeros(n), []
    for _ in range(int(12 / dt) + 1):
        path.append(blood / volume)
        gut, blood = gut - dt * ka * gut, blood + dt * (ka * gut - vmax * path[-1] / (3 + path[-1]))
    level = np.array(path)[np.round(times / dt).astype(int)].T
    return {"N": n, "T": 10, "times": times, "dose": dose, "measured": rng.lognormal(np.log(level), 0.1)}


def volatility(rng, scale):
    t = int(100_000 * scale)
    return {"T": t, "y": rng.normal(0, np.exp((lfilter([0.2], [1, -0.95], rng.normal(size=t)) - 1) / 2))}


def recapture(rng, scale):
    n, t = int(50_000 * scale), 12
    mass, first, when = rng.normal(size=n), rng.integers(t - 1, size=n), np.arange(t)
    alive = np.cumprod(
        (rng.random((n, t)) < expit(1 + 0.3 * mass[:, None])) | (when <= first[:, None]), axis=1
    )
    caught = rng.random((n, t)) < expit(rng.normal(0, 0.5, (n, 1)))
    seen = (alive * caught * (when > first[:, None]) | (when == first[:, None])).astype(int)
    return {
        "N": n,
        "T": t,
        "seen": seen,
        "first": first + 1,
        "last": (seen * when).max(axis=1) + 1,
        "mass": mass,
    }


def abundance(rng, scale):
    n = int(10_000 * scale)
    forest, wind = rng.uniform(-1, 1, n), rng.normal(size=(n, 3))
    y = rng.binomial(rng.poisson(np.exp(1.5 + 0.7 * forest))[:, None], expit(-0.5 * wind))
    return {"N": n, "V": 3, "most": 60, "y": y, "forest": forest, "wind": wind}


def clusters(rng, scale):
    n = int(100_000 * scale)
    return {
        "N": n,
        "D": 4,
        "K": 5,
        "y": rng.normal(0, 3, (5, 4))[rng.integers(5, size=n)] + rng.normal(size=(n, 4)),
    }


def topics(rng, scale):
    n, m = int(300_000 * scale), max(2, int(2_000 * scale))
    document = np.sort(rng.integers(m, size=n))
    topic = (document + rng.geometric(0.6, n)) % 10
    word = (200 * topic + rng.geometric(0.01, n)) % 2_000
    return {"K": 10, "V": 2_000, "M": m, "N": n, "word": word + 1, "document": document + 1}


def disease_map(rng, scale):
    side = int(200 * scale**0.5)
    cell = np.arange(side * side).reshape(side, side)
    start = np.concatenate([cell[:-1].ravel(), cell[:, :-1].ravel()])
    end = np.concatenate([cell[1:].ravel(), cell[:, 1:].ravel()])
    wave = np.add.outer(np.sin(np.arange(side) / 7), np.cos(np.arange(side) / 11)).ravel()
    x, log_expected = rng.normal(size=cell.size), rng.normal(2, 0.5, cell.size)
    y = rng.poisson(np.exp(log_expected + 0.2 * x + 0.3 * wave + rng.normal(0, 0.1, cell.size)))
    return {
        "N": cell.size,
        "E": len(start),
        "from": start + 1,
        "to": end + 1,
        "y": y,
        "log_expected": log_expected,
        "x": x,
    }


def conjoint(rng, scale):
    r = int(3_000 * scale)
    x, taste = rng.normal(size=(r, 15, 4, 10)), rng.normal(np.linspace(-1, 1, 10), 0.5, (r, 10))
    utility = np.einsum("rsck,rk->rsc", x, taste) + rng.gumbel(size=(r, 15, 4))
    return {"R": r, "S": 15, "C": 4, "K": 10, "choice": utility.argmax(axis=2) + 1, "X": x}


def neighbours(rng, scale):
    n, m = int(20_000 * scale), 10
    place = rng.uniform(0, 10, (n + m, 2))
    near = np.zeros((n, m), int)
    for start in range(0, n, 500):  # among the locations before this block
        near[start : start + 500] = KDTree(place[: start + m]).query(place[start + m : start + m + 500], m)[1]
    y = np.sin(2 * place[:, 0]) * np.cos(3 * place[:, 1]) + rng.normal(0, 0.3, n + m)
    return {
        "N": n,
        "M": m,
        "y": y,
        "near": near + 1,
        "among": np.linalg.norm(place[near][:, :, None] - place[near][:, None], axis=-1),
        "apart": np.linalg.norm(place[near] - place[m:, None], axis=-1),
    }


def renewal(rng, scale):
    r, t, g = max(2, int(400 * scale)), 210, 14
    interval = np.arange(g, 0, -1) ** 2 * np.exp(-0.6 * np.arange(g, 0, -1))
    interval /= interval.sum()
    reproduction, infections = (
        np.exp(np.cumsum(rng.normal(0, 0.004, (r, 30)), axis=1)),
        np.full((r, g + t), 30.0),
    )
    for day in range(t):
        infections[:, g + day] = reproduction[:, day // 7] * (infections[:, day : g + day] @ interval)
    return {
        "R": r,
        "T": t,
        "G": g,
        "W": 30,
        "interval_reversed": interval,
        "week": np.arange(t) // 7 + 1,
        "cases": rng.negative_binomial(10, 10 / (10 + infections[:, g:])),
    }


def ragged(rng, scale):
    j = int(20_000 * scale)
    visits = rng.integers(3, 28, j)
    theta = np.repeat(rng.normal([1, 2, 0], 0.3, (j, 3)), visits, axis=0)
    age = rng.uniform(0, 3, len(theta))
    y = theta[:, 0] + theta[:, 1] * np.exp(-np.exp(theta[:, 2]) * age) + 0.3 * rng.standard_t(4, len(age))
    return {"N": len(y), "J": j, "visits": visits, "age": age, "y": y}


def wide(rng, scale):
    n, p = int(10_000 * scale), 3_000
    x = rng.normal(size=(n, p))
    return {
        "N": n,
        "P": p,
        "X": x,
        "y": (rng.logistic(size=n) < x[:, :20] @ rng.normal(0, 0.4, 20)).astype(int),
    }


def cox(rng, scale):
    n = int(300_000 * scale)
    x = rng.normal(size=(n, 10))
    time, censor = rng.exponential(np.exp(-x @ np.linspace(-0.5, 0.5, 10))), rng.exponential(2, n)
    order = np.argsort(-np.minimum(time, censor))
    return {"N": n, "K": 10, "X": x[order], "died": (time < censor)[order].astype(int)}


def kalman(rng, scale):
    t = int(5_000 * scale)
    factors = lfilter([1], [1, -0.8], rng.normal(size=(t, 2)), axis=0)
    return {"T": t, "P": 6, "F": 2, "y": factors @ rng.normal(size=(2, 6)) + rng.normal(0, 0.5, (t, 6))}


def make(name, scale=1.0, seed=123):
    return globals()[name](np.random.default_rng(seed), scale)
