"""Random programs mean the same when lowered, optimized, staged and compiled."""

import numpy as np
import pytest
from compiler.oracles import Case, assert_all_reject_or_none, assert_gradient_is_right, assert_same
from compiler.random_programs import random_data, random_program, with_faults

from stannite.backends.cpu import runtime
from stannite.compiler import pipeline

PASSES = sorted({each.name for each in pipeline.DENSITY + pipeline.derivative({})} - {"differentiate"})
SMALL = {"N": 9, "K": 3, "G": 5, "H": 3}
EDGES = [{"N": 0}, {"K": 0}, {"N": 1, "K": 1, "G": 1}, {"N": 17}, {"N": 3, "K": 17}, {"N": 7, "K": 33}]


def sample(seed, sizes=None, without=()):
    case = Case(random_program(seed), random_data(seed, sizes), without)
    return case, np.random.default_rng(seed).uniform(-1, 1, case.dim)


@pytest.mark.parametrize("seed", range(12))
def test_interpreter_plans_and_cpu_agree(seed):
    case, theta = sample(seed, SMALL | EDGES[seed % len(EDGES)])
    expected = assert_gradient_is_right(case, theta)
    assert_same(case.interpreted(theta, for_device=True), expected)
    assert_same(case.compiled(theta), expected)


@pytest.mark.parametrize("without", [*[[name] for name in PASSES], PASSES], ids="+".join)
def test_any_pass_can_be_left_out(without):
    for seed in (3, 17):
        assert_gradient_is_right(*sample(seed, SMALL, without))


@pytest.mark.parametrize(("seed", "rows"), [(17, 4095), (19, 4097), (5, 9000)])
def test_chunks_and_threads_change_nothing(seed, rows):
    case, theta = sample(seed, SMALL | {"N": rows})
    unoptimized, _ = sample(seed, SMALL | {"N": rows}, PASSES)
    assert any(stage.heavy for stage in case.plan().stages)
    assert_same(case.compiled(theta, threads=(1, 2, 3)), unoptimized.compiled(theta))


@pytest.mark.parametrize(("processor", "needs"), [("x86-64", "+sse2"), ("haswell", "+avx2")])
def test_code_for_narrower_vectors_agrees(monkeypatch, processor, needs):
    narrower = runtime.host()._replace(name=processor, features=needs)
    if needs not in runtime.host().features.split(","):
        pytest.skip(f"this processor cannot run code for {processor}")
    monkeypatch.setattr(runtime, "host", lambda: narrower)
    for seed in (3, 5, 7):
        case, theta = sample(seed, SMALL | {"N": 13})
        assert_same(case.compiled(theta), case.interpreted(theta))


def test_an_index_or_a_scale_out_of_range_is_rejected_on_every_path():
    outcomes = set()
    for seed in (8, 11, 13, 14, 17, 19, 21):
        case = Case(with_faults(random_program(seed, 3), seed), random_data(seed, SMALL))
        outcomes.add(assert_all_reject_or_none(case, np.random.default_rng(seed).uniform(-1, 1, case.dim)))
    assert outcomes == {True, False}


def test_opencl_agrees(opencl_device):
    case, theta = sample(5, SMALL | {"N": 700})
    assert_same(case.compiled(theta, opencl_device), case.compiled(theta))
