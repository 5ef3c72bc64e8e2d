import gc
import os
import signal
import sys

import pytest

import stannite as st

# Most of the tests' time would go to PoCL's optimizer. backends/test_small_devices.py runs with it.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
# An idle thread of OpenBLAS would spin on the core of another test.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Many tests start Python afresh, which without bytecode compiles SciPy, pandas and stannite each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# A shell's background job starts with Ctrl-C ignored, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

QUICKLY_COMPILED = [
    "complex/*.py",
    *(
        f"library/test_{name}.py"
        for name in ("algebra", "containers", "multivariate", "operators", "transforms")
    ),
    *(f"formula/responses/test_{name}.py" for name in ("families", "laws")),
    *(f"formula/special/test_{name}.py" for name in ("autocorrelation", "conditioning")),
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """pytest puts all the tests of one `device` first, and would make each file's fixtures up to three times."""
    items.sort(key=lambda item: item.path)


def pytest_collection_finish():
    """The collector need not search the libraries and the tests again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every driver and tool, so there a test that is skipped for want of one fails."""
    report = yield
    if os.environ.get("CI") and report.skipped and "is not installed" in str(report.longrepr):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.fixture(scope="session", autouse=True)
def _fresh_cache(tmp_path_factory):
    """Everything is compiled by the run that tests it, unless the caller names a cache. Its workers share one."""
    own = tmp_path_factory.getbasetemp()
    run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ.setdefault("STANNITE_CACHE_DIR", str(run / "cache"))


@pytest.fixture(scope="module", autouse=True)
def _quick_machine_code(request):
    """These files test what long programs compute, and run each only a few times. LLVM's passes still run on them, but
    its code generator takes its quickest way, as PoCL does above. All other files get the code that users get.
    """
    if not any(map(request.path.match, QUICKLY_COMPILED)):
        yield
        return
    from llvmlite.binding import Target

    from stannite.backends.cpu import processors, runtime

    class Quick(processors.Processor):
        def machine(self):
            return Target.from_triple(self.triple).create_target_machine(
                self.name, self.features, opt=0, jit=True
            )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "host", lambda: Quick("quick, for the cache's key", *processors.host()[1:]))
        yield


@pytest.fixture(scope="session")
def opencl_device():
    """A GPU if there is one, else PoCL. It is known to be good, so no other process tries its builds first."""
    from stannite.backends.opencl import driver, guard

    found = [each for each in st.devices() if each.id != "cpu" and each.has_double]
    if not found:
        pytest.skip("an OpenCL driver with double precision is not installed")
    chosen = max(found, key=lambda each: each.kind == "gpu").id
    for number in range(guard._PROGRAMS_TO_BE_GOOD):
        guard._note(guard._record_of(driver.find(chosen).handle) / f"{number}.{guard.BUILT}")
    return chosen


@pytest.fixture(scope="session", params=["cpu", "opencl"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("opencl_device")
