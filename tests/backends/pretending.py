"""The OpenCL device at hand, passed off as a GPU with stated speeds."""

from dataclasses import replace

from stannite.backends import devices
from stannite.backends.speeds import USUAL_CPU, DeviceSpeeds
from stannite.runtime import selection

DATA_CENTER = DeviceSpeeds(30e12, 60e12, memory=3e12, bus=20e9, launch=5e-6, round_trip=15e-6)
GAMING = DeviceSpeeds(0.2e12, 6e12, memory=300e9, bus=10e9, launch=5e-6, round_trip=15e-6)
BUILT_IN = DeviceSpeeds(0, 0.8e12, memory=40e9, bus=20e9, launch=20e-6, round_trip=100e-6)
FEEBLE = DeviceSpeeds(5e9, 20e9, memory=5e9, bus=2e9, launch=50e-6, round_trip=200e-6)


def pretend(monkeypatch, device_id, speeds, **changes):
    (device,) = [each for each in devices.devices() if each.id == device_id]
    gpu = replace(device, kind="gpu", has_double=speeds.double_flops > 0, **changes)
    monkeypatch.setattr(devices, "_discover", lambda: ([gpu], ""))
    monkeypatch.setattr(devices, "usable_cores", lambda: 4)
    monkeypatch.setattr(selection, "speeds_of", lambda _: speeds)
    monkeypatch.setattr(selection, "cpu_speeds", lambda: USUAL_CPU)
