"""Drivers that are unregistered, that crash or hang in a build, or that bend the standard."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from backends import pretending
from scipy.special import gammaln

import stannite as st
from stannite.backends.opencl import driver, guard, machine, probe
from stannite.runtime import selection

LOGISTIC = """data { int N; vector[N] y; } parameters { real m; } model { y ~ logistic(m, 1); }
generated quantities { vector[N] gap; for (n in 1:N) gap[n] = lgamma(2 + exp(y[n] - m)); }"""
SHORT = {"chains": 1, "iter_warmup": 5, "iter_sampling": 2, "max_treedepth": 2, "seed": 1, "progress": False}

# Oclgrind's library stands in for NVIDIA's: it too offers a GPU, which the loader sorts before PoCL.
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
POCL = Path("/etc/OpenCL/vendors/pocl.icd")
LISTING = """if True:
    import json, subprocess, stannite as st
    from stannite.backends.opencl import platforms
    platforms.NVIDIA_PLATFORM = "Oclgrind"
    names = ["card" if "Oclgrind" in each.name else "pocl" for each in st.devices()[1:]]
    inherited = subprocess.getoutput("echo ${OCL_ICD_FILENAMES-unset}")
    print(json.dumps([names, [each.id for each in st.devices()[1:]], inherited]))
"""


@pytest.mark.skipif(not (OCLGRIND.exists() and POCL.exists()), reason="Oclgrind or PoCL is not installed")
@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        (None, {}, ["card"]),
        (["pocl"], {}, ["pocl", "card"]),
        (["pocl", "nvidia"], {}, ["card", "pocl"]),
        (["pocl", "nvidia"], {"OCL_ICD_FILENAMES": ""}, ["card", "pocl"]),
        (["pocl"], {"OCL_ICD_FILENAMES": "libnvidia-opencl.so.1"}, ["card", "pocl"]),
        (["pocl"], {"OCL_ICD_VENDORS": "pocl.icd"}, ["pocl"]),
    ],
)
def test_a_card_with_no_icd_file_comes_last_unless_the_user_chose(files, settings, expected, tmp_path):
    (tmp_path / "libnvidia-opencl.so.1").symlink_to(OCLGRIND)
    vendors, libraries = tmp_path / "vendors", {"pocl": POCL.read_text(), "nvidia": "libnvidia-opencl.so.1\n"}
    for name in files or ():
        vendors.mkdir(exist_ok=True)
        (vendors / f"{name}.icd").write_text(libraries[name])
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD")}
    environment |= {"LD_LIBRARY_PATH": str(tmp_path), "OPENCL_VENDOR_PATH": str(vendors), **settings}
    done = subprocess.run([sys.executable, "-c", LISTING], env=environment, capture_output=True, text=True)
    ids = [f"opencl:{number}:0" for number in range(len(expected))]
    assert json.loads(done.stdout) == [expected, ids, settings.get("OCL_ICD_FILENAMES", "unset")], done.stderr


@pytest.fixture
def trials(opencl_device, tmp_path, monkeypatch):
    """One entry for each process that tries a build, on a driver of which nothing is known yet."""
    started, run = [], guard.run_module
    monkeypatch.setenv("STANNITE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(guard, "_TESTED_PLATFORMS", ())
    monkeypatch.setattr(guard, "run_module", lambda *given: started.append(given) or run(*given))
    return started


@pytest.fixture
def sabotage(tmp_path, monkeypatch):
    """Makes every other process's builds end with that statement."""

    def with_statement(statement):
        (tmp_path / "sitecustomize.py").write_text(
            "import os, time, pyopencl\n"
            f"def build(*_): print('last words', flush=True); {statement}\n"
            "pyopencl.Program.build = build\n"
        )
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))

    return with_statement


def build(device, name):
    return driver.build(driver.context_of(device), f"kernel void {name}(int n) {{}}").kernel_names


@pytest.mark.parametrize(("statement", "cause"), [("os.abort()", "crashed"), ("os._exit(0)", "ended")])
def test_a_build_that_ends_its_process_is_a_device_error(opencl_device, trials, sabotage, statement, cause):
    sabotage(statement)
    with pytest.raises(st.DeviceError, match=rf"(?s){opencl_device}.*building.*{cause}.*last words"):
        st.Model(code=LOGISTIC).bind({"N": 1, "y": [0]}, device=opencl_device).log_density([0.0])


def test_a_build_that_hangs_is_a_device_error(opencl_device, trials, sabotage, monkeypatch):
    sabotage("time.sleep(600)")
    wait = subprocess.Popen.wait

    def until_the_build_begins(process, timeout):
        """However long a busy machine takes to get there."""
        while timeout == 77 and not (trials[0][2] / guard.BEGUN).exists():
            with pytest.raises(subprocess.TimeoutExpired):
                wait(process, 0.05)
        return wait(process, 0.05 if timeout == 77 else timeout)

    monkeypatch.setenv("STANNITE_BUILD_SECONDS", "77")
    monkeypatch.setattr(subprocess.Popen, "wait", until_the_build_begins)
    with pytest.raises(st.DeviceError, match=r"(?s)no answer in 77 s.*STANNITE_BUILD_SECONDS"):
        build(opencl_device, "a")


def test_a_driver_is_tried_only_until_it_is_known_to_be_good(opencl_device, trials, monkeypatch):
    monkeypatch.setattr(guard, "_PROGRAMS_TO_BE_GOOD", 2)
    counts = [(build(opencl_device, name), len(trials)) for name in "aabc"]
    assert counts == [("a", 1), ("a", 1), ("b", 2), ("c", 2)]


def test_a_good_driver_that_ends_a_process_does_not_end_the_next(
    opencl_device, trials, sabotage, monkeypatch
):
    monkeypatch.setattr(guard, "_TESTED_PLATFORMS", (driver.find(opencl_device).handle.platform.name,))
    sabotage("os._exit(3)")
    assert build(opencl_device, "a") == "a" and not trials
    script = f"""if True:
        from stannite.backends.opencl import driver, guard
        guard._TESTED_PLATFORMS = {guard._TESTED_PLATFORMS}
        driver.build(driver.context_of("{opencl_device}"), "kernel void b(int n) {{}}")
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 3
    for name in "bc":  # nor is it trusted with anything new
        with pytest.raises(st.DeviceError, match="crashed"):
            build(opencl_device, name)


def test_where_no_other_process_can_start_the_build_goes_on(opencl_device, trials, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert build(opencl_device, "a") == "a" and trials


@pytest.mark.parametrize(
    ("failing", "news", "on_device"),
    [
        (0, r"The model runs on .* \(cpu\)", False),
        (1, "quantities are computed on the CPU", True),
        (2, r"The model runs on .* \(cpu\)", False),
    ],
    ids=["gradient", "quantities", "sampler"],
)
@pytest.mark.filterwarnings("ignore::stannite.StanniteWarning")
def test_under_auto_the_cpu_takes_what_fails_to_build(opencl_device, monkeypatch, failing, news, on_device):
    pretending.pretend(monkeypatch, opencl_device, pretending.DATA_CENTER)
    monkeypatch.setattr(selection, "_BUILD_SECONDS", 0)
    monkeypatch.setattr(
        selection.DeviceSelector,
        "for_quantities",
        lambda _, survey, fitting, **__: selection.Choice(fitting()),
    )
    sources = []

    def crash_on_one(context, source):
        sources.extend({source} - {*sources})
        if sources.index(source) == failing:
            raise st.DeviceError("The process crashed.")
        return driver.build_here(context, source)

    monkeypatch.setattr(driver, "build", crash_on_one)
    y = np.random.default_rng(0).logistic(size=100_000)
    with pytest.warns(st.StanniteWarning, match=f"The process crashed.*{news}"):
        fit = st.Model(code=LOGISTIC).sample({"N": len(y), "y": y}, **SHORT)
    assert fit.info.device == (opencl_device if on_device else "cpu")
    expected = gammaln(2 + np.exp(y - fit.stan_variable("m")[:, None]))
    np.testing.assert_allclose(fit.stan_variable("gap"), expected, atol=1e-12, rtol=1e-12)


def test_a_mac_with_no_device_is_no_fault(monkeypatch):
    def no_device():
        raise cl.LogicError(cl._cl._ErrorRecord("clGetDeviceIDs", cl.status_code.INVALID_VALUE, ""))

    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(name="Apple", get_devices=no_device)])
    assert driver.discover() == ([], "")


def test_a_pyopencl_that_cannot_load_leaves_the_cpu(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError('DLL load failed')")
    script = """if True:
        import numpy as np, stannite as st
        code = "data { vector[500000] y; } parameters { real m; } model { y ~ double_exponential(m, 1); }"
        found = st.blas.available()
        print(st.Model(code=code).bind({"y": np.arange(500000)}).device, "numpy" in found, "opencl" in found)
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["cpu", "True", "False"] and "DLL load failed" in done.stderr, done.stderr


@pytest.mark.parametrize(("ticks", "expected"), [(1e9, 1e-3), (1e9 / 41.67, 2e-3), (0, 2e-3)])
def test_a_devices_clock_counts_only_if_it_agrees_with_the_hosts(ticks, expected):
    """Four launches of 1 ms, each after 1 ms of another process's work."""
    launches = [
        SimpleNamespace(queued=0, start=(at + 1e-3) * ticks, end=(at + 2e-3) * ticks)
        for at in 2e-3 * np.arange(4)
    ]
    assert probe._seconds_of_a_launch(launches, 8e-3) == pytest.approx(expected)


def test_no_fill_is_longer_than_drivers_bear(opencl_device, monkeypatch):
    queue, lengths, fill = cl.CommandQueue(driver.context_of(opencl_device)), [], cl.enqueue_fill_buffer
    monkeypatch.setattr(driver, "LARGEST_SPAN", 256)
    monkeypatch.setattr(cl, "enqueue_fill_buffer", lambda *given: lengths.append(given[4]) or fill(*given))
    values = np.ones(900, np.uint8)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    driver.clear(queue, buffer)
    cl.enqueue_copy(queue, values, buffer)
    assert not values.any() and max(lengths) == 256


@pytest.mark.parametrize("reason", ["Apple", "a long pitch"])
def test_state_moves_without_rectangular_copies(opencl_device, monkeypatch, reason):
    copy = cl.enqueue_copy

    def linear_copy(*given, **where):
        assert "region" not in where
        return copy(*given, **where)

    target = st.Model(code=LOGISTIC).bind({"N": 1, "y": [0]}, device=opencl_device)
    target.log_density([0.0])
    monkeypatch.setattr(cl, "enqueue_copy", linear_copy)
    if reason == "Apple":
        monkeypatch.setattr(cl.Platform, "name", "Apple")
    else:
        monkeypatch.setattr(machine, "LARGEST_SPAN", 128)
    points = np.array([[-1.0], [0.5], [2.0]])
    np.testing.assert_allclose(target.log_density_gradient(points)[1], -np.tanh(points / 2), rtol=1e-12)
