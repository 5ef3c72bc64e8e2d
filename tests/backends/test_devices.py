import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from backends import pretending

import stannite as st
from stannite.backends import devices
from stannite.backends.opencl import driver, runtime

NORMAL = "parameters { real x; } model { x ~ normal(1, 2); }"
CARD = devices.Device("opencl:1:0", "Big Card", "gpu", True, 8 << 30)
BUILT_IN = devices.Device("opencl:0:1", "Built-in Graphics", "gpu", False, 16 << 30)
PROCESSOR = devices.Device("opencl:0:0", "Some Processor", "cpu", True, 32 << 30)


def pretend(monkeypatch, *found):
    monkeypatch.setattr(devices, "_discover", lambda: (list(found), ""))


def test_the_cpu_comes_first_and_every_device_is_described(opencl_device):
    cpu, *others = st.devices()
    assert (cpu.id, cpu.kind, cpu.has_double) == ("cpu", "cpu", True)
    assert opencl_device in [each.id for each in others]
    assert all(each.name and each.memory_bytes > 1 << 20 for each in [cpu, *others])


def test_wrong_ids_list_the_devices_and_suggest_the_swapped_pair(monkeypatch):
    pretend(monkeypatch, PROCESSOR, CARD)
    with pytest.raises(st.DeviceError, match=r"(?s)no device opencl:0:1.*Big Card.*did you mean opencl:1:0"):
        st.Model(code=NORMAL).sample(opencl_ids=(0, 1))


def test_ids_that_pick_a_processor_beside_a_gpu_are_obeyed_with_a_warning(monkeypatch):
    pretend(monkeypatch, PROCESSOR, CARD)
    with pytest.warns(st.StanniteWarning, match="Big Card"):
        assert devices.named("opencl:0:0") == [PROCESSOR]


@pytest.mark.parametrize(
    ("found", "arguments", "message"),
    [
        ((PROCESSOR,), {"device": "gpu"}, "no GPU"),
        ((BUILT_IN,), {"device": "gpu", "precision": "double"}, "no double precision"),
        ((CARD,), {"device": "cpu", "precision": "single"}, "double precision only"),
        ((CARD,), {"device": "cuda"}, "must be"),
        ((CARD,), {"device": "cpu", "opencl_ids": (1, 0)}, "disagree"),
        ((CARD,), {"device": []}, "needs one"),
        ((CARD,), {"opencl_ids": (0,)}, "such as"),
    ],
)
def test_a_request_that_cannot_be_met_is_an_error(monkeypatch, found, arguments, message):
    pretend(monkeypatch, *found)
    with pytest.raises(st.DeviceError, match=message):
        st.Model(code=NORMAL).sample(**arguments)


def test_a_failed_build_reaches_the_user_with_the_drivers_log(monkeypatch, opencl_device):
    program = cl.Program
    monkeypatch.setattr(runtime.cl, "Program", lambda context, text: program(context, text + "not_a_type x;"))
    with pytest.raises(st.DeviceError, match=rf"(?s){opencl_device}.*building the kernels.*not_a_type"):
        st.Model(code=NORMAL).sample(device=opencl_device, progress=False)


def test_a_failed_launch_is_a_device_error_and_no_failed_start(monkeypatch, opencl_device):
    geometry = runtime.geometry
    monkeypatch.setattr(runtime, "geometry", lambda *given: geometry(*given)._replace(size=1 << 24))
    with pytest.raises(st.DeviceError, match="INVALID_WORK"):
        st.Model(code=NORMAL).sample(device=opencl_device, progress=False)


def test_a_broken_driver_is_reported_and_the_cpu_remains(monkeypatch):
    def fail():
        raise cl.RuntimeError(cl._cl._ErrorRecord("clGetPlatformIDs", cl.status_code.OUT_OF_HOST_MEMORY, ""))

    monkeypatch.setattr(driver.cl, "get_platforms", fail)
    with pytest.warns(st.StanniteWarning, match="OUT_OF_HOST_MEMORY"):
        assert [each.id for each in st.devices()] == ["cpu"]


class Altered:
    """A real device, but for some answers."""

    def __init__(self, handle, **answers):
        self.handle, self.answers = handle, answers

    def __getattr__(self, name):
        answer = self.answers.get(name, getattr(self.handle, name))
        if isinstance(answer, Exception):
            raise answer
        return answer


def driver_error(status):
    return cl.RuntimeError(cl._cl._ErrorRecord("clGetDeviceInfo", status, ""))


def offer(monkeypatch, *handles):
    platform = SimpleNamespace(name="Some Platform", get_devices=lambda: handles)
    monkeypatch.setattr(driver.cl, "get_platforms", lambda: [platform])


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"version": "OpenCL 1.1 Mesa"}, "lacks OpenCL 1.2"),
        ({"compiler_available": False}, "lacks a working compiler"),
        ({"endian_little": False}, "lacks little-endian"),
        ({"profile": "EMBEDDED_PROFILE", "extensions": ""}, "lacks 64-bit integers"),
        ({"single_fp_config": cl.device_fp_config.ROUND_TO_ZERO}, "lacks IEEE"),
        ({"global_mem_size": driver_error(cl.status_code.INVALID_DEVICE)}, "INVALID_DEVICE"),
    ],
)
def test_an_unusable_device_is_left_out_and_the_others_keep_their_ids(
    monkeypatch, opencl_device, answers, reason
):
    handle = driver.find(opencl_device).handle
    offer(monkeypatch, Altered(handle, **answers), handle)
    with pytest.warns(st.StanniteWarning, match=reason):
        assert [each.id for each in st.devices()] == ["cpu", "opencl:0:1"]


def test_an_emulated_accelerator_is_no_gpu(monkeypatch, opencl_device):
    offer(monkeypatch, Altered(driver.find(opencl_device).handle, type=cl.device_type.ACCELERATOR))
    assert devices.gpus() == []


def test_under_auto_a_gpu_that_fails_at_its_first_launch_is_passed_over(monkeypatch, opencl_device):
    pretending.pretend(monkeypatch, opencl_device, pretending.DATA_CENTER)
    geometry = runtime.geometry
    monkeypatch.setattr(runtime, "geometry", lambda *given: geometry(*given)._replace(size=1 << 24))
    code = "data { int N; vector[N] y; } parameters { real m; } model { y ~ logistic(m, 1); }"
    with pytest.warns(st.StanniteWarning, match=r"(?s)INVALID_WORK.*runs on .* \(cpu\)"):
        assert st.Model(code=code).bind({"N": 10**6, "y": np.arange(1e6)}).device == "cpu"


def test_a_read_that_the_device_gave_up_is_an_error(monkeypatch, opencl_device):
    target = st.Model(code=NORMAL).bind(device=opencl_device)
    lost = SimpleNamespace(command_execution_status=cl.status_code.OUT_OF_RESOURCES)
    monkeypatch.setattr(cl, "enqueue_copy", lambda *_, **__: lost)
    with pytest.raises(st.DeviceError, match=r"(?s)OUT_OF_RESOURCES.*restart Python"):
        target.log_density([0.0])


def test_a_build_survives_a_failure_of_pyopencls_cache(monkeypatch, opencl_device, tmp_path):
    monkeypatch.setattr("pyopencl.characterize.has_src_build_cache", lambda _: False)  # as for AMD and Intel
    (tmp_path / "file").touch()
    context = cl.Context([driver.find(opencl_device).handle])
    context.cache_dir = str(tmp_path / "file" / "folder")
    assert driver.build_here(context, "kernel void nothing(int n) {}").kernel_names == "nothing"


@pytest.mark.parametrize(
    ("version", "optimized"),
    [
        ("OpenCL 3.0 PoCL 5.0+debian  Linux, None+Asserts, RELOC, SPIR, LLVM 16.0.6, SLEEF, DISTRO", False),
        ("OpenCL 3.0 PoCL 5.0  Linux, Release, RELOC, SPIR, LLVM 15.0.7, SLEEF", True),
        ("OpenCL 3.0 PoCL 6.0  Linux, Release, RELOC, SPIR, LLVM 17.0.6, SLEEF", True),
        ("OpenCL 3.0 CUDA 12.4.131", True),
    ],
)
def test_only_the_driver_that_aborts_builds_without_optimizing(monkeypatch, version, optimized):
    monkeypatch.setattr(cl, "Program", lambda *_: SimpleNamespace(build=lambda options: options))
    context = SimpleNamespace(devices=[SimpleNamespace(platform=SimpleNamespace(version=version))])
    assert ("-cl-opt-disable" not in driver.build_here(context, "")) == optimized


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a variable hide the drivers")
def test_without_a_driver_a_large_model_runs_on_the_cpu(tmp_path):
    script = """if True:
        import numpy as np, stannite as st
        code = "data { vector[50000] y; } parameters { real m; } model { y ~ double_exponential(m, 1); }"
        target = st.Model(code=code).bind({"y": 1 + np.arange(50000)})
        print(len(st.devices()), target.device, target.log_density_gradient([0.0])[1][0])
    """
    hidden = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], env=hidden, capture_output=True, text=True
    )
    assert done.stdout.split() == ["1", "cpu", "50000.0"], done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_of_a_process_that_started_opencl_is_refused_and_does_not_hang(opencl_device):
    script = f"""if True:
        import os, signal, stannite as st
        st.devices()
        if not os.fork():
            signal.alarm(60)
            st.Model(code="{NORMAL}").bind(device="{opencl_device}").log_density([0.0])
        os.wait()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "DeviceError" in done.stderr and "spawn" in done.stderr


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
def test_a_chain_with_many_parameters_halts_without_a_race():
    script = """if True:
        import stannite as st
        from stannite.backends.opencl.machine import DeviceMachine
        advance = DeviceMachine.advance
        DeviceMachine.advance = lambda self, chains, steps: advance(self, chains, steps + 3)  # past the last draw
        fit = st.Model(code="parameters { vector[1100] x; } model { x ~ std_normal(); }").sample(
            device="opencl:0:0", chains=1, iter_warmup=0, iter_sampling=1, max_treedepth=1, adapt_engaged=False
        )
        print(fit.info.device_name)
    """
    command = ["oclgrind", "--data-races", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Oclgrind" in done.stdout and "Kernel:" not in done.stderr, done.stderr
