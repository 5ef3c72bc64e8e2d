import json
import os
import sys
from types import SimpleNamespace

import pytest
from backends import pretending
from typer.testing import CliRunner

import stannite as st
from stannite import doctor
from stannite.api.target import Target
from stannite.cli import app
from stannite.doctor import advice, models, run_apart, tasks, text


def with_pyopencl(source, tmp_path, monkeypatch):
    """In the processes that the doctor starts."""
    (tmp_path / "pyopencl.py").write_text(source)
    paths = [str(tmp_path), *sys.path]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))


def test_a_driver_that_crashes_costs_neither_the_report_nor_the_cpu(tmp_path, monkeypatch):
    with_pyopencl("import os; print('last words', flush=True); os.abort()", tmp_path, monkeypatch)
    result = CliRunner().invoke(app, ["doctor", "--json"])
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and not report["healthy"]
    assert "crashed" in report["opencl"]["failure"] and report["opencl"]["output"].strip() == "last words"
    assert "pyopencl.py" in report["opencl"]["traceback"]
    (test,) = report["cpu"]["tests"]
    assert test["error"] < 1e-12 and test["step_seconds"] > 0
    shown = "\n".join(text.lines(report))
    assert "double: right" in shown and "OpenCL: FAILED" in shown and "driver is broken" in shown
    assert "\n    > last words\n" in shown


@pytest.mark.parametrize(
    ("source", "seconds", "failure"),
    [
        ("import time; time.sleep(600)", 1, "It gave no answer in 1 s."),
        ("raise OSError('no loader')", 60, "OSError: no loader"),
    ],
)
def test_a_driver_that_hangs_or_fails_is_reported(source, seconds, failure, tmp_path, monkeypatch):
    with_pyopencl(source, tmp_path, monkeypatch)
    assert run_apart(["platforms"], seconds)["failure"] == failure


@pytest.mark.parametrize("precision", ["double", "single"])
def test_the_known_answer_on_opencl(opencl_device, precision):
    error, used = models.error_of_known_answer(opencl_device, precision)
    assert used == precision and error < {"double": 1e-12, "single": 1e-5}[precision]


@pytest.mark.parametrize("factor", [1 + 1e-8, float("nan")])
def test_a_wrong_answer_fails(factor, monkeypatch):
    right = Target.log_density_gradient

    def wrong(self, point):
        value, gradient = right(self, point)
        gradient[1] *= factor
        return value, gradient

    monkeypatch.setattr(Target, "log_density_gradient", wrong)
    assert "wrong" in list(tasks.test("cpu", "double"))[-1]["failure"]


def test_the_time_of_a_step_leaves_out_what_any_run_costs(monkeypatch):
    def sample(self, data, *, chains, iter_sampling, **_):
        steps = 15 * iter_sampling + 1
        info = SimpleNamespace(seconds={"sampling": 0.4 + 30e-6 * steps}, gradient_evaluations=chains * steps)
        return SimpleNamespace(info=info)

    monkeypatch.setattr(st.Model, "sample", sample)
    assert models.leapfrog_seconds("gpu", "single") == pytest.approx(30e-6)


def test_auto_picks_the_gpu_from_the_size_that_is_reported(opencl_device, monkeypatch):
    pretending.pretend(monkeypatch, opencl_device, pretending.DATA_CENTER)
    regression, process = models.choices_by_size().values()
    assert (
        [each["device"] for each in regression]
        == [each["device"] for each in process]
        == ["cpu", opencl_device]
    )
    rows, model = regression[1]["from_rows"], st.Model(code=models._LOGISTIC)
    picked = [model.bind(models._logistic_data(size)).device for size in (rows // 2, rows)]
    assert picked == ["cpu", opencl_device]


@pytest.mark.parametrize(("has_double", "tested"), [(True, "double"), (False, "single")])
def test_a_processor_is_tested_in_one_precision(has_double, tested, monkeypatch):
    device = {"id": "opencl:0:0", "kind": "cpu", "has_double": has_double}
    answers = {("platforms",): {"platforms": [{"devices": [device]}]}}
    monkeypatch.setattr(doctor, "run_apart", lambda task, _: answers.get(task, {}))
    doctor.examine(1, print)
    assert device["tests"] == [{"precision": tested}]


def test_the_report_of_a_gpu_that_fails_in_one_precision(opencl_device, monkeypatch):
    (listed,) = tasks.platforms()
    device = next(
        each for part in listed["platforms"] for each in part["devices"] if each["id"] == opencl_device
    )
    device["kind"] = "gpu"
    choices = [{"from_rows": 1, "device": "cpu", "precision": "double"}]
    choices.append({"from_rows": 7000, "device": opencl_device, "precision": "single"})
    answers = {
        ("cpu",): next(tasks.cpu()),
        ("platforms",): listed,
        ("test", opencl_device, "single"): {
            "error": 1e-7,
            "failure": "It gave no answer in 9 s.",
            "output": "",
        },
        ("auto",): {"choices": {"a model": choices}},
    }
    monkeypatch.setattr(
        doctor, "run_apart", lambda task, _: answers.get(task, {"error": 0, "step_seconds": 2e-3})
    )
    result = CliRunner().invoke(app, ["doctor"])
    shown = " ".join(result.stdout.split())
    assert result.exit_code == 1 and f"driver {device['driver']}" in shown
    assert "2,000 µs a step single: right (relative error 1e-07), FAILED. It gave no answer" in shown
    assert f"for a model: cpu; from about 7,000 rows {opencl_device} in single precision" in shown
    assert f"({opencl_device}) failed its test" in shown


@pytest.mark.parametrize(
    ("system", "release", "expected"),
    [
        ("Windows", "11", ["nvidia.com", "amd.com", "intel.com"]),
        ("Darwin", "23.0", ["part of macOS", "ocl_icd_wrapper_apple"]),
        ("Linux", "6.8.0", ["libnvidia-opencl", "amdgpu-install", "intel-opencl-icd", "ocl-icd-system"]),
        ("Linux", "5.15-microsoft-standard-WSL2", ["NVIDIA: Run stannite in Windows", "inside WSL"]),
    ],
)
def test_without_a_driver_the_advice_suits_the_system(system, release, expected, tmp_path, monkeypatch):
    (tmp_path / "conda-meta").mkdir()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(advice, "_PCI_DEVICES", tmp_path / "none")
    monkeypatch.setattr(advice.platform, "system", lambda: system)
    monkeypatch.setattr(advice.platform, "release", lambda: release)
    steps = " ".join(advice.next_steps([], [], listing_failed=False))
    assert all(each in steps for each in expected)
    assert not advice.next_steps([{"kind": "gpu", "vendor_id": 0x10DE}], [], listing_failed=False)


def test_a_card_without_a_driver_is_noticed_beside_one_that_works(tmp_path, monkeypatch):
    for name, kind, maker in [
        ("a", "0x030000", "0x8086"),
        ("b", "0x030200", "0x10de"),
        ("c", "0x060000", "0x1002"),
    ]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "class").write_text(kind + "\n")
        (tmp_path / name / "vendor").write_text(maker + "\n")
    monkeypatch.setattr(advice, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(advice, "_system", lambda: "Linux")
    steps = " ".join(advice.next_steps([{"kind": "gpu", "vendor_id": 0x8086}], [], listing_failed=False))
    assert "no GPU from NVIDIA" in steps and "AMD" not in steps and "Intel" not in steps
