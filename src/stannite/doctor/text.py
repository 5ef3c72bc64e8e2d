"""The doctor's report, for reading."""

import textwrap
from collections.abc import Iterator
from typing import Any, Final

_WIDTH: Final = 100
_LAST_LINES: Final = 6


def lines(report: dict[str, Any]) -> Iterator[str]:
    yield report["system"]
    yield ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    yield from (f"{name}={value}" for name, value in report["environment"].items())
    yield ""
    yield from _device(report["cpu"])
    for number, platform in enumerate(report["opencl"]["platforms"]):
        yield f"\nOpenCL platform {number}: {platform['name']}, {' '.join(platform['version'].split())}"
        for device in platform["devices"]:
            yield from _device(device)
        if not platform["devices"]:
            yield "  It has no device."
    if "failure" in report["opencl"]:
        yield f"\nOpenCL: {_failure(report['opencl'])}"
    yield "\nA step is one leapfrog step of 4 chains, for a logistic regression of 100,000 rows by 10."
    yield from _auto(report["auto"])
    if report["advice"]:
        yield ""
        yield from (
            textwrap.fill(step, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            for step in report["advice"]
        )


def _failure(part: dict[str, Any]) -> str:
    last_words = [f"> {line}" for line in part["output"].splitlines() if line.strip()][-_LAST_LINES:]
    return "FAILED. " + "\n    ".join([*part["failure"].splitlines(), *last_words])


def _size(count: int) -> str:
    power, unit = (30, "GiB") if count >= 2**30 else (20, "MiB") if count >= 2**20 else (10, "KiB")
    return f"{count / 2**power:.4g} {unit}"


def _device(device: dict[str, Any]) -> Iterator[str]:
    yield f"{device['id']}  {device['name']}"
    if "failure" in device:
        yield f"  {_failure(device)}"
    elif "lanes" in device:
        yield f"  {_size(device['memory_bytes'])}, {device['lanes']} lanes, {device['triple']}"
    else:
        yield (
            f"  {device['kind'].upper()}, driver {device['driver']}, {device['language']}, "
            f"{device['compute_units']} compute units{'' if device['has_double'] else ', no double precision'}"
        )
        yield (
            f"  {_size(device['memory_bytes'])}, buffers to {_size(device['largest_buffer_bytes'])}, "
            f"{_size(device['local_memory_bytes'])} local, work-groups to {device['largest_work_group']:,}"
        )
    for test in device["tests"]:
        results = [f"right (relative error {test['error']:.0e})"] if "error" in test else []
        results.append(
            _failure(test) if "failure" in test else f"{test['step_seconds'] * 1e6:,.0f} µs a step"
        )
        yield f"  {test['precision']}: {', '.join(results)}"


def _auto(auto: dict[str, Any] | None) -> Iterator[str]:
    if auto is None:
        yield 'device="auto" picks the CPU at any size, since there is no GPU.'
    elif "failure" in auto:
        yield f'device="auto": {_failure(auto)}'
    else:
        yield 'With 4 chains, device="auto" picks'
        for model, (first, *later) in auto["choices"].items():
            changes = [f"from about {each['from_rows']:,} rows {_choice(each)}" for each in later]
            yield f"  for {model}: {'; '.join([_choice(first), *changes])}{'' if later else ' at any size'}"


def _choice(choice: dict[str, Any]) -> str:
    return choice["device"] + (
        "" if choice["precision"] == "double" else f" in {choice['precision']} precision"
    )
