"""Code for other processors and systems: it asks only for what they have, and what can run here agrees."""

import struct
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from threadpoolctl import threadpool_info, threadpool_limits

import stannite as st
from stannite.backends.cpu import blas, runtime, system
from stannite.backends.cpu.processors import host
from stannite.compiler.driver import Compiler, Job
from stannite.inference.nuts.plan import nuts_plan
from stannite.inference.warmup.tuning import TUNING
from stannite.support.blas_threads import blas_limited_to

SSE2 = ("x86-64", "")
AVX2 = ("haswell", "+avx,+avx2,+fma")
TARGETS = {
    "SSE2": ("x86_64-unknown-linux-gnu", *SSE2),
    "AVX2": ("x86_64-unknown-linux-gnu", *AVX2),
    "AArch64": ("aarch64-unknown-linux-gnu", "generic", ""),
    "Apple silicon": ("arm64-apple-darwin23.0.0", "apple-m1", ""),
    "Intel Mac": ("x86_64-apple-darwin21.0.0", *AVX2),
    "Windows": ("x86_64-pc-windows-msvc-elf", *AVX2),
}

# Every function of the C library, calls that LLVM likes to trade for others, a large frame, threads and the BLAS.
EVERYTHING = """
    functions { real down(real x, int n) { return n == 0 ? x : down(x, n - 1); } }
    data { int N; int K; vector[N] x; array[N] int g; matrix[K, K] S; }
    parameters { real a; vector[2000] b; }
    model {
      vector[2000] sums = cumulative_sum(b);
      for (n in 1:N) target += sin(a * x[n]) * floor(x[n] * a) + abs(x[n]) ^ a + b[g[n]] * x[n];
      target += sums[g[1]] + down(a, N) + sum(cholesky_decompose(a * S));
      target += exp(a) + expm1(a) + log(a) + log1p(a) + 10 ^ a + 2 ^ a + sqrt(a) + cbrt(a) + hypot(a, 2) + ceil(a);
      target += sin(a) + cos(a) + tan(a) + asin(a) + acos(a) + atan(a) + atan2(a, 2) + fmod(a, 2) + trunc(a);
      target += sinh(a) + cosh(a) + asinh(a) + acosh(a) + atanh(a);
    }
"""
ROWS = """
    data { int N; vector[N] x; array[N] int g; array[N] int y; }
    parameters { real a; vector[7] b; }
    model { target += bernoulli_logit_lpmf(y | sin(a * x) + b[g]); }
"""


def processor_for(name):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return host()._replace(**dict(zip(("triple", "name", "features"), TARGETS[name], strict=True)))


def undefined_symbols(binary):
    """Of a 64-bit ELF or Mach-O object."""

    def name_at(start):
        return binary[start : binary.index(b"\0", start)].decode()

    if binary.startswith(b"\x7fELF"):
        first, count = struct.unpack_from("<40xQ12xH", binary)
        sections = [struct.unpack_from("<4xI16xQQI", binary, first + 64 * at) for at in range(count)]
        _, start, size, names = next(each for each in sections if each[0] == 2)
        symbols = struct.iter_unpack("<I2xH16x", binary[start : start + size])
        return {name_at(sections[names][1] + name) for name, section in symbols if name and not section}
    at = 32
    while (command := struct.unpack_from("<5I", binary, at))[0] != 2:
        at += command[1]
    _, _, start, count, names = command
    symbols = struct.iter_unpack("<IB11x", binary[start : start + 16 * count])
    return {name_at(names + name).removeprefix("_") for name, kind in symbols if not kind & 0x0E}


@pytest.fixture(scope="module")
def everything():
    model = st.Model(code=EVERYTHING)
    return Compiler(model._program, {}).plan(Job.GRADIENT), model._program.sources


@pytest.mark.parametrize("name", TARGETS)
def test_code_asks_only_for_functions_that_are_linked(name, everything):
    backend = runtime.CpuBackend(processor_for(name))
    needed = undefined_symbols(backend.compile(*everything).binary)
    assert {"pow", "atanh", f"{blas.PREFIX}dpotrf"} <= needed
    needed |= undefined_symbols(backend.compile(nuts_plan(TUNING), (), algorithm=True).binary)
    foreign = {each for each in needed if not each.startswith(blas.PREFIX)} - set(system.C_FUNCTIONS)
    if name == "Windows":
        assert foreign == {system.STACK_PROBE}
    else:
        assert foreign <= set(system.CLEARING)


@pytest.mark.parametrize("name", ["SSE2", "AVX2"])
@pytest.mark.parametrize("rows", [3, 8, 9003])
def test_narrower_processors_agree_with_the_closed_form(name, rows, monkeypatch):
    _, processor, features = TARGETS[name]
    if "x86" not in host().triple or not set(features.split(",")) <= {"", *host().features.split(",")}:
        pytest.skip(f"this processor has no {name}")
    monkeypatch.setattr(runtime, "host", lambda: host()._replace(name=processor, features=features))
    rng = np.random.default_rng(rows)
    x, g, y, point = (
        rng.normal(size=rows),
        rng.integers(7, size=rows),
        rng.integers(2, size=rows),
        rng.normal(size=8),
    )
    target = st.Model(code=ROWS).bind({"N": rows, "x": x, "g": g + 1, "y": y}, device="cpu")
    value, gradient = target.log_density_gradient(point)
    chance = expit(np.sin(point[0] * x) + point[1:][g])
    assert value == pytest.approx(stats.bernoulli.logpmf(y, chance).sum(), rel=1e-13)
    expected = [(y - chance) @ (x * np.cos(point[0] * x)), *np.bincount(g, y - chance, 7)]
    np.testing.assert_allclose(gradient, expected, atol=1e-10)


def test_an_interrupt_passes_through_compiled_code(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runtime, "aligned_zeros", interrupted)
    with pytest.raises(KeyboardInterrupt):
        st.Model(code="parameters { real a; }").bind(device="cpu")


@pytest.mark.parametrize("is_elsewhere", [False, True], ids=["this thread", "another thread"])
def test_the_blas_is_limited_but_never_raised_above_the_user_s_limit(is_elsewhere):
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    blas.link()
    if not counts():
        pytest.skip("this BLAS has no count of threads to set")
    for allowed, asked in [(1, 2), (2, 1)]:
        with threadpool_limits(allowed, "blas"), ThreadPoolExecutor(1) as pool:
            limited = blas_limited_to(asked)(counts)
            assert (pool.submit(limited).result() if is_elsewhere else limited()) == {1}
            assert counts() == {allowed}
