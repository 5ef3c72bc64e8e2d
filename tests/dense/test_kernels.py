import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from dense.dense_cases import Bench

import stannite as st
from stannite.backends.opencl import driver
from stannite.backends.opencl.dense import products, tuning
from stannite.backends.opencl.dense.programs import Programs


@pytest.fixture
def bench(opencl_device):
    return Bench(driver.find(opencl_device))


@pytest.mark.parametrize("turned", ["", "a", "b", "ab"])
@pytest.mark.parametrize(
    "shape", [(0, 3, 2), (3, 0, 2), (3, 4, 0), (1, 1, 1), (70, 1, 33), (1, 70, 9), (67, 45, 19), (3, 2, 5000)]
)
def test_products_of_any_shape(bench, shape, turned):
    bench.check_gemm(*shape, turned)
    bench.check_gemm(*shape, turned, shared="a", batch=5, alpha=-0.5, accumulate=True)
    bench.check_gemm(*shape, turned, shared="b", accumulate=True)


@pytest.mark.parametrize("turned", ["", "a", "b", "ab"])
@pytest.mark.parametrize("lower", ["", "a", "b", "ab"])
@pytest.mark.parametrize("shape", [(131, 131, 131), (90, 21, 140), (140, 150, 30), (9, 9, 3000)])
def test_products_that_skip_a_triangle(bench, shape, lower, turned):
    bench.check_gemm(*shape, turned, lower, shared="a")
    bench.check_gemm(*shape, turned, lower, lower_only=True, accumulate=True)


@pytest.mark.parametrize("size", [0, 1, 7, 64, 65, 130, 333])
def test_factors_solves_and_inverses(bench, size):
    bench.check_cholesky(size)
    bench.check_invert(size)
    for columns in (0, 1, 3, 70):
        bench.check_solve(size, columns)
        bench.check_solve(size, columns, turned="lb", shared=True)


@pytest.mark.parametrize("place", [0, 63, 64, 149])
@pytest.mark.parametrize("pivot", [0.0, -1.0, np.nan])
def test_a_matrix_that_is_not_positive_definite_shows_on_its_own_diagonal(bench, place, pivot):
    a, factor = bench.covariance(3, 150), bench.blank(3, 150, 150)
    a[1, place, place] = pivot
    found = bench.result(bench.kernels.cholesky(bench.put(a), factor, batch=3), factor)
    assert np.isnan(found[1, place, place])
    bench.assert_close(found[::2], np.linalg.cholesky(a[::2]), 150)


def test_residuals_stay_small_when_the_matrix_is_nearly_singular(bench):
    inputs = np.linspace(0, 5, 300)
    a = np.exp(-0.5 * np.subtract.outer(inputs, inputs) ** 2) + 1e-11 * np.eye(300)
    factor, inverse = bench.blank(1, 300, 300), bench.blank(1, 300, 300)
    (triangle,) = bench.result(bench.kernels.cholesky(bench.put(a), factor, batch=1), factor)

    def backward_error(left, right, product):
        return np.max(abs(left @ right - product) / (abs(left) @ abs(right) + 1e-300)) / bench.epsilon

    assert scipy.linalg.norm(triangle @ triangle.T - a) < 5 * bench.epsilon * scipy.linalg.norm(a)
    (found,) = bench.result(bench.kernels.invert(factor, inverse, batch=1), inverse)
    assert backward_error(triangle, found, np.eye(300)) < 30
    for columns in (1, 40):
        b, x = triangle.T @ bench.normal(300, columns), bench.blank(1, 300, columns)
        (found,) = bench.result(bench.kernels.solve(factor.transpose(), bench.put(b), x, batch=1), x)
        assert backward_error(triangle.T, found, b) < 30


@pytest.mark.parametrize(("rows", "columns", "terms"), [(70, 1, 90), (70, 5, 90), (5, 3, 4000)])
def test_a_member_has_the_same_bits_in_any_batch_and_beside_nan(bench, rows, columns, terms):
    a, b = bench.put(bench.normal(rows, terms)), bench.normal(9, terms, columns)
    b[1] = np.nan

    def last(members):
        c = bench.blank(len(members), rows, columns)
        return bench.result(bench.kernels.gemm(a, bench.put(members), c, batch=len(members)), c)[-1]

    assert np.array_equal(last(b), last(b[-1:]))


def test_a_halted_member_is_skipped(bench):
    a, factor = bench.covariance(2, 70), bench.blank(2, 70, 70)
    halted = (bench.kernels.programs.upload(np.array([1, 1, 0, 1], np.int64)), 2)
    found = bench.result(bench.kernels.cholesky(bench.put(a), factor, batch=2, halted=halted), factor)
    assert np.isnan(found[0]).all()
    bench.assert_close(found[1], np.linalg.cholesky(a[1]), 70)


def test_a_long_product_is_cut_into_several_launches(bench, monkeypatch):
    monkeypatch.setattr(products, "_FLOPS_FOR_A_UNIT", 1)
    a, c = bench.put(bench.normal(300, 20, 9)), bench.blank(300, 20, 20)
    assert len(bench.kernels.gemm(a, a.transpose(), c, batch=300).launches) > 1
    bench.check_gemm(20, 20, 9, batch=300)


def test_the_variant_for_buffers_of_billions_of_elements(bench, monkeypatch):
    monkeypatch.setattr(products, "_SHORT_POSITIONS", 0)
    bench.check_gemm(70, 30, 20, "a", shared="a", accumulate=True)


def test_every_tile_of_a_gpu(bench):
    if bench.kernels.programs.device.kind != "gpu":
        pytest.skip("Oclgrind runs the portable ones")
    bench.check_every_tile()


def test_the_inverse_of_a_transposed_triangle(bench):
    triangle, x = bench.triangle(2, 150), bench.blank(2, 150, 150)
    found = bench.result(bench.kernels.invert(bench.put(triangle).transpose(), x, batch=2), x)
    bench.assert_close(found, np.linalg.inv(triangle.mT), 150)


def test_tuning_runs_once_and_the_disk_keeps_its_choice(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("STANNITE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "_FLOPS_FOR_A_UNIT", 1)
    monkeypatch.setattr(tuning, "_TRIAL_TERMS", 8)
    trials, seconds = [], tuning.Tuner._seconds
    monkeypatch.setattr(tuning.Tuner, "_seconds", lambda *given: trials.append(given[2]) or seconds(*given))
    bench.check_gemm(520, 530, 9)
    assert len(trials) == len(set(trials)) > 1
    bench.kernels.tuner = tuning.Tuner(bench.kernels.programs)
    bench.check_gemm(520, 530, 9)
    assert len(trials) == len(set(trials))


@pytest.mark.parametrize("lower", [False, True])
def test_no_outcome_of_tuning_changes_a_bit(bench, lower, monkeypatch):
    monkeypatch.setattr(tuning, "_FLOPS_FOR_A_UNIT", 1)
    monkeypatch.setattr(products, "_GROUPS_FOR_A_UNIT", 10**5)  # so that the sums are cut
    values = bench.normal(520, 600)
    a, b = bench.put(np.tril(values) if lower else values, lower=lower), bench.put(bench.normal(600, 512))
    results, tiles = [], []
    for choose in (min, max):
        monkeypatch.setattr(
            tuning.Tuner,
            "_fastest",
            lambda *given, choose=choose: tiles.append(choose(given[2])) or tiles[-1],
        )
        routine = bench.kernels.gemm(a, b, c := bench.blank(1, 520, 512), batch=1)
        results.append(bench.result(routine, c))
        assert len(routine.launches) > 1
    assert tiles[0] != tiles[1] and np.array_equal(*results)


def test_a_driver_that_fails_on_the_inline_ptx_gets_the_portable_tile(bench, monkeypatch):
    if bench.kernels.programs.device.kind == "gpu":
        pytest.skip("a GPU may accept the instruction")
    monkeypatch.setattr(tuning, "mma_rows", lambda handle: 16)
    bench.kernels.programs = Programs(bench.kernels.programs.device, "double", largest_group=128)
    bench.kernels.tuner = tuning.Tuner(bench.kernels.programs)
    with pytest.warns(st.StanniteWarning, match="tensor cores"):
        bench.check_gemm(20, 20, 20)


def in_another_process(prefix, call, **environment):
    script = f"""if True:
        from dense_cases import Bench
        from stannite.backends.opencl import driver
        device = min(driver.discover()[0], key=lambda each: each.kind)
        {call}
        print(device.name, device.handle.max_work_group_size)
    """
    done = subprocess.run(
        [*prefix, sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Kernel:" not in done.stderr, done.stderr
    return done.stdout


def test_a_device_that_allows_only_one_work_item_in_a_group(opencl_device):
    if not any("Portable" in each.handle.platform.name for each in driver.discover()[0]):
        pytest.skip("PoCL is not installed")
    call = "Bench(device, 'double', 256).check_every_kernel()"
    assert in_another_process([], call, POCL_MAX_WORK_GROUP_SIZE="1").endswith(" 1\n")


NO_DOUBLES = ["--disable-pch", "--build-options", "-cl-ext=-cl_khr_fp64,-__opencl_c_fp64"]


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize(
    ("options", "call"),
    [
        ([], "Bench(device, 'double', 256).check_every_kernel()"),
        ([*NO_DOUBLES, "--local-mem-size", "4000"], "Bench(device, 'single', 24).check_every_kernel()"),
        (NO_DOUBLES, "Bench(device, 'single', 256).check_every_tile()"),
    ],
)
def test_wide_groups_have_no_races_or_stray_accesses(options, call):
    shown = in_another_process(["oclgrind", "--data-races", *options], call, PYOPENCL_NO_CACHE="1")
    assert "Oclgrind" in shown
