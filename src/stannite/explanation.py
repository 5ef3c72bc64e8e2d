"""The text of `Target.explain`."""

from typing import Any

from stannite.backends.devices import CPU, Device
from stannite.backends.machine import Loaded


def explain(gradient: Loaded, device: Device) -> str:
    lines = [f"Device: {device.id}, {device.name}", "Each gradient runs these stages in turn:"]
    stages = zip(gradient.manifest["outline"], gradient.sizes.tasks, strict=True)
    for number, (stage, tasks) in enumerate(stages, start=1):
        lines.append(f"{number:3}. {_place(stage, tasks, on_cpu=device.id == CPU)}")
        lines += [f"       {line}" for line in stage["lines"]]
    lines.append(gradient.costs())
    lines.append("Checks on data and transformed data run once, on the CPU.")
    return "\n".join(lines)


def _place(stage: dict[str, Any], tasks: int, *, on_cpu: bool) -> str:
    if stage["on_host"]:
        return "host: it prints, recurses, or has a loop whose iterations depend on each other"
    if stage["heavy"]:
        sharers = "threads" if on_cpu else "the device"
        return f"a pass over the data, in {tasks} {'part' if tasks == 1 else 'parts'} for {sharers}"
    if on_cpu:
        return "one thread: it makes no parallel pass over the data"
    return "device: a parallel loop" if stage["parallel"] else "device: scalar work of constant size"
