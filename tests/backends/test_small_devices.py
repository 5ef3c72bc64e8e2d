"""Devices with little memory, small buffers, a watchdog, a work-group limit of 1, or no doubles."""

import ctypes
import shutil
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from backends.pretending import DATA_CENTER, pretend
from backends.representative import MODELS, representative_set

import stannite as st
from stannite.backends import launches
from stannite.backends.opencl import driver, guard, parallel_builds, runtime
from stannite.backends.opencl.arguments import Arguments

MODEL, make_data = MODELS["groups"]


def gradient(target):
    return np.hstack(target.log_density_gradient(np.linspace(-0.4, 0.4, target.dim)))


def limit(monkeypatch, name, size):
    monkeypatch.setattr(driver.Found, name, property(lambda _: size))


@pytest.mark.parametrize("precision", ["double", "single"])
def test_data_beyond_the_largest_buffer_are_split(monkeypatch, opencl_device, precision):
    model, data = st.Model(code=MODELS["rows"][0]), MODELS["rows"][1](5000)
    whole = gradient(model.bind(data, device=opencl_device, precision=precision))
    limit(monkeypatch, "largest_buffer", 18_000)
    target = model.bind(data, device=opencl_device, precision=precision)
    assert max(place.pieces for place in target._bound.gradient.data.places.values()) >= 4
    assert list(gradient(target)) == list(whole)


def test_kernels_that_are_built_apart_give_the_same(monkeypatch, opencl_device):
    model, data = st.Model(code=MODELS["rows"][0]), MODELS["rows"][1](5000)
    limit(monkeypatch, "builds_in_parallel", False)
    whole = gradient(model.bind(data, device=opencl_device))
    limit(monkeypatch, "builds_in_parallel", True)
    runtime._programs.cache_clear()
    target = model.bind(data, device=opencl_device)
    assert len(set(target._bound.gradient.usual.programs.values())) > 1
    assert list(gradient(target)) == list(whole)


@pytest.mark.parametrize("helper_works", [True, False])
def test_another_process_takes_some_builds_and_may_fail(monkeypatch, opencl_device, helper_works):
    names, claimed, here = ["first_and_longest", "second", "third"], parallel_builds._claimed, []

    def after_the_helper(folder):
        end = time.monotonic() + 60
        while helper_works and len([*folder.glob("*.claimed")]) < 2 and time.monotonic() < end:
            time.sleep(0.01)
        for source in claimed(folder):
            here.append(source)
            yield source

    monkeypatch.setattr(parallel_builds, "_claimed", after_the_helper)
    monkeypatch.setattr(parallel_builds, "_LINES_FOR_A_HELPER", 1)
    monkeypatch.setattr(parallel_builds, "wait", lambda *_: SimpleNamespace(done=()))
    monkeypatch.setattr(parallel_builds, "usable_cores", lambda: 2)
    monkeypatch.setattr(guard, "_is_known_good", lambda *_: True)
    if not helper_works:
        monkeypatch.setattr(parallel_builds, "module_command", lambda _: [sys.executable, "-c", "exit(1)"])
    sources = [f"kernel void {name}(int n) {{}}\n" for name in names[::-1]]
    built = parallel_builds.build_together(opencl_device, sources)
    assert [each.kernel_names for each in built] == names[::-1]
    assert len(here) == (0 if helper_works else 2)


def test_what_does_not_fit_is_refused_before_sampling(monkeypatch, opencl_device):
    limit(monkeypatch, "memory", 1_000_000)
    with pytest.raises(
        st.DeviceError, match=r"The data and 4 chains need [\d.]+ MB, but .* has room for 0.9 MB"
    ):
        st.Model(code=MODEL).sample(make_data(10_000), device=opencl_device)


def test_an_array_of_the_chains_beyond_the_largest_buffer_is_refused_by_name(opencl_device):
    code = "data { int N; } parameters { vector[N] u; } model { u ~ std_normal(); }"
    with pytest.raises(st.DeviceError, match=r"`position` needs .* GB"):
        st.Model(code=code).bind({"N": 2**31 - 1}, device=opencl_device)._bound.gradient.machine(64, 1)


def test_under_auto_what_does_not_fit_runs_on_the_cpu(monkeypatch, opencl_device):
    pretend(monkeypatch, opencl_device, DATA_CENTER)
    limit(monkeypatch, "memory", 1_000_000)
    with pytest.warns(st.StanniteWarning, match=r"has room for 0.9 MB. The model runs on .* \(cpu\)"):
        assert st.Model(code=MODEL).bind(make_data(300_000)).device == "cpu"


def test_a_loop_may_read_more_arrays_than_a_kernel_may_have_arguments(opencl_device):
    rng, names = np.random.default_rng(0), [f"x{number}" for number in range(140)]
    model = st.Model(
        code=f"""
        data {{ int N; vector[N] {", ".join(names)}; }} parameters {{ real m; }}
        model {{ for (n in 1:N) target += {" + ".join(f"m * {name}[n]" for name in names)}; }}
        """
    )
    columns = rng.normal(size=(len(names), 50))
    target = model.bind({"N": 50, **dict(zip(names, columns, strict=True))}, device=opencl_device)
    np.testing.assert_allclose(gradient(target), [-0.4 * columns.sum(), columns.sum()], rtol=1e-12)


def test_state_beyond_the_largest_buffer_takes_several(monkeypatch, opencl_device):
    model, data = st.Model(code=MODEL), make_data(2000)
    target = model.bind(data, device=opencl_device)
    whole, (state,) = gradient(target), target._bound.gradient.machine(1, 1).strides
    limit(monkeypatch, "largest_buffer", state - 1)
    target = model.bind(data, device=opencl_device)
    assert len(target._bound.gradient.machine(1, 1).arenas) > 1
    assert list(gradient(target)) == list(whole)


def test_no_kernel_has_more_arguments_than_every_device_takes(opencl_device):
    names = [f"x{number}" for number in range(45)]
    code = f"""
    data {{ {"".join(f"int n{name}; vector[n{name}] {name}; " for name in names)} }}
    parameters {{ real m; }} model {{ {"".join(f"{name} ~ logistic(m, 1); " for name in names)} }}
    """
    rng, model = np.random.default_rng(0), st.Model(code=code)
    data = {name: rng.normal(size=40 + at) for at, name in enumerate(names)}
    data |= {f"n{name}": len(values) for name, values in data.items()}
    target = model.bind(data, device=opencl_device)
    program = target._bound.gradient
    kernels = [
        Arguments(step, program.data, program.machine(1, 1).places) for step in program.manifest["steps"]
    ]
    sizes = [each.table.itemsize + 8 * (len(each.pointers) + 1) for each in kernels]
    assert max(sizes) <= 1024 < sum(sizes)
    np.testing.assert_allclose(gradient(target), gradient(model.bind(data, device="cpu")), rtol=1e-12)


def test_a_long_launch_is_cut_into_slices_with_the_same_result(monkeypatch, opencl_device):
    def run():
        target = st.Model(code=MODEL).bind(make_data(20_000), device=opencl_device)
        return list(gradient(target)), sum(step.launches for step in target._bound.gradient.steps(1))

    flushes, find = [], driver.c_function
    counting = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(lambda queue: flushes.append(queue) or 0)
    address = ctypes.cast(counting, ctypes.c_void_p).value
    monkeypatch.setattr(driver, "c_function", lambda name: address if name == "clFlush" else find(name))
    whole, few = run()
    assert not flushes
    monkeypatch.setattr(launches, "_MOST_STEPS_FOR_A_UNIT", 5_000)
    sliced, many = run()
    assert sliced == whole and many > few + 10 and len(flushes) > many - few


@pytest.mark.parametrize("precision", ["double", "single"])
def test_a_work_group_limit_of_one(opencl_device, precision):
    if not any("pocl" in each.handle.platform.version.lower() for each in driver.discover()[0]):
        pytest.skip("only PoCL can imitate it")
    assert f"largest group 1, {precision}" in representative_set(precision, POCL_MAX_WORK_GROUP_SIZE="1")


def test_with_the_driver_as_users_have_it(opencl_device):
    assert "double" in representative_set("double")


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_no_doubles_little_local_memory_and_no_races():
    def run(models, local_bytes):
        options = ["--data-races", "--disable-pch", "--local-mem-size", str(local_bytes)]
        options += ["--build-options", "-cl-std=CL1.2 -cl-ext=-cl_khr_fp64,-__opencl_c_fp64"]
        return representative_set("single", "oclgrind", *options, models=models, PYOPENCL_NO_CACHE="1")

    assert "Oclgrind" in run("no scans", 2048)
    assert "Oclgrind" in run("scans", 16384)
    with pytest.raises(
        AssertionError, match=r"DeviceMemoryError: A kernel needs .* of local memory.* has 2,048"
    ):
        run("scans", 2048)


def test_idle_work_items_add_nothing_with_the_driver_as_users_have_it(opencl_device):
    assert "double" in representative_set("double", models="idle work-items")
