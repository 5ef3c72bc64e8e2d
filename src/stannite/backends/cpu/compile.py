"""Compiles a plan to machine code, and loads such code."""

from collections.abc import Callable, Iterable, Sequence

import llvmlite.binding as llvm

from stannite.backends.cache import Artifact
from stannite.backends.cpu import blas, system
from stannite.backends.cpu.processors import Processor, host
from stannite.backends.cpu.threads import LEAPFROG_LOOP
from stannite.backends.sites import SiteTable
from stannite.backends.sizes import with_sizes
from stannite.ir.buffer import Buffer
from stannite.ir.expr import REAL
from stannite.ir.program import Plan, Stage


def entries_for(stages: Iterable[int]) -> dict[str, Sequence[int]]:
    """An entry point for each."""
    return {f"stage{number}": [number] for number in stages}


def compile_plan(
    plan: Plan,
    sites: SiteTable,
    entries: dict[str, Sequence[int]] | None = None,
    *,
    extra: str = "",
    processor: Processor | None = None,
    algorithm: bool = False,
) -> Artifact:
    """By default the one entry point, `run`, has all stages. `extra` is more LLVM text for the module.

    An `algorithm` is never left in the middle, and comes with the loops that run it in turn with a gradient.
    """
    from stannite.backends.cpu.module import Module  # code from the cache needs no emitter
    from stannite.backends.cpu.phases import allows_lockstep, phase_loop

    module = Module(sites, processor or host(), polls=not algorithm)
    lockstep = entries is None and not algorithm and allows_lockstep(plan)
    entries = {"run": range(len(plan.stages))} if entries is None else entries
    module.add_plan(with_sizes(plan), entries, tasks=lockstep)
    if algorithm:
        module.add_pool()
        extra += LEAPFROG_LOOP + phase_loop()
    manifest = {
        "slots": list(module.slots),
        "state": {buffer.name: buffer.kind is REAL for buffer in plan.state},
        "sites": sites.to_json(),
        "blas": any(name.startswith(blas.PREFIX) for name in module.declarations),
        "threaded": "run_tasks" in module.definitions,
        "tables": [_tables(stage, plan) for stage in plan.stages] if lockstep else [],
    }
    return Artifact(manifest, machine_code(module.text() + extra, processor))


def _tables(stage: Stage, plan: Plan) -> list[str]:
    """The shared buffers that chains in lockstep would read just once."""
    read = {each.root.name for each in stage.loop.effects.uses if isinstance(each, Buffer)}
    return sorted(read - {each.name for each in plan.state}) if stage.in_rounds else []


def machine_code(text: str, processor: Processor | None = None) -> bytes:
    machine = (processor or host()).machine()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Sharing, hoisting and vectorizing are done already, so a few quick passes do as well as all of -O2.
    # NewGVN, the one value numbering on offer, is left out: it miscompiles a test of a loop counter's parity.
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def load(binary: bytes) -> Callable[[str], int]:
    """Gives the address of a function by name. The code lives as long as the result does."""
    system.link()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    return engine.get_function_address
