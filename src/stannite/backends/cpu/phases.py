"""The native side of chains in lockstep: which plans allow it, and the loop over a step's phases."""

from stannite.backends.cpu.abi import Context, Phase
from stannite.backends.cpu.text import Text
from stannite.ir.program import Plan, Stage
from stannite.ir.stmt import Check, Emit, FunctionCall, Pop, Push, Severity, Stmt, walk


def allows_lockstep(plan: Plan) -> bool:
    """Any thread may take any stage of any chain, so nothing may stay in a thread's log or on its tape."""

    def may_report(stmt: Stmt) -> bool:
        is_kept = isinstance(stmt, Emit | Check) and stmt.site.severity in (Severity.OUTPUT, Severity.FATAL)
        return is_kept or isinstance(stmt, FunctionCall)

    def uses_tape(stage: Stage) -> bool:
        return any(isinstance(stmt, Push | Pop) for stmt in walk(stage.loop.body))

    return (
        any(stage.in_rounds for stage in plan.stages)
        and sum(map(uses_tape, plan.stages)) <= 1
        and not any(map(may_report, walk(stage.loop for stage in plan.stages)))
    )


def phase_loop() -> str:
    """For an algorithm's module. `step` is its `run` as a task."""
    step = Text({})
    step.do("%ignored = call i32 @run(ptr %buffers, ptr %context)")
    step.do("ret i32 0")
    loop = Text({})
    with loop.counting("%count") as number:
        phase = loop.value(f"getelementptr [{len(Phase)} x i64], ptr %phases, i64 {number}")
        jobs = _word(loop, phase, Phase.JOBS)
        loop.value(f"call i32 @run_tasks(ptr @job, ptr {phase}, ptr %context, i64 {jobs})")
    loop.do("ret i32 0")
    return "\n".join(
        [
            step.function("i32 @step(ptr %buffers, ptr %context, i64 %task)"),
            _job().function("internal i32 @job(ptr %phase, ptr %context, i64 %job)"),
            loop.function("i32 @run_phases(ptr %phases, ptr %context, i64 %count)"),
        ]
    )


def _word(text: Text, phase: str, word: Phase, kind: str = "i64") -> str:
    return text.value(f"load {kind}, ptr {text.value(f'getelementptr i64, ptr {phase}, i64 {word.value}')}")


def _job() -> Text:
    """One task of some chains, a round at a time. A chain that fails is skipped from then on."""
    text = Text({})
    value = text.value
    function, tables, skipped = (
        _word(text, "%phase", each, "ptr") for each in (Phase.FUNCTION, Phase.TABLES, Phase.SKIPPED)
    )
    jobs, chains, rounds = (
        _word(text, "%phase", each) for each in (Phase.JOBS_IN_A_TASK, Phase.CHAINS_IN_A_JOB, Phase.ROUNDS)
    )
    first_round = value(f"mul i64 {value(f'udiv i64 %job, {jobs}')}, {rounds}")
    first_chain = value(f"mul i64 {value(f'urem i64 %job, {jobs}')}, {chains}")
    # The workers are busy with this phase, and cannot help with the job's own stages.
    pool = text.pointer(Context.POOL)
    text.do(f"store ptr null, ptr {text.word(Context.POOL)}")
    with text.counting(rounds) as round_, text.counting(chains) as place:
        chain = value(f"add i64 {first_chain}, {place}")
        flag = value(f"getelementptr i64, ptr {skipped}, i64 {chain}")
        with text.when(value(f"icmp eq i64 {value(f'load atomic i64, ptr {flag} monotonic, align 8')}, 0")):
            buffers = value(f"load ptr, ptr {value(f'getelementptr ptr, ptr {tables}, i64 {chain}')}")
            number = value(f"add i64 {first_round}, {round_}")
            status = value(f"call i32 {function}(ptr {buffers}, ptr %context, i64 {number})")
            with text.when(value(f"icmp ne i32 {status}, 0")):
                text.do(f"store atomic i64 1, ptr {flag} monotonic, align 8")
    text.do(f"store ptr {pool}, ptr {text.word(Context.POOL)}")
    text.do("ret i32 0")
    return text
