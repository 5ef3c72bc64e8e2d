"""The native code, written by hand, that shares a stage's tasks among threads and loops over leapfrog steps.

Workers are Python threads that stay inside `work` for as long as the call that they help. A task's result does
not depend on which thread runs it. A job is published by a release of the count of unclaimed tasks, and results
by a release of the count of finished ones, so nothing rests on the strong ordering of x86.
"""

from typing import Final

from stannite.backends.cpu.abi import FATAL, Context, Pool, Trouble

_SPINS_BEFORE_YIELDING: Final = 500  # some tens of microseconds

# Takes back what a call that failed has left on the tape and in the log.
_MARK: Final = f"""%log.at = getelementptr i64, ptr %context, i64 {Context.LOG}
  %log = load ptr, ptr %log.at
  %tape.at = getelementptr i64, ptr %context, i64 {Context.TAPE}
  %tape = load ptr, ptr %tape.at"""
_REWIND: Final = """store ptr %log, ptr %log.at
  store ptr %tape, ptr %tape.at"""

# A task is claimed by lowering the count of unclaimed ones; until it is finished, the job cannot change.
_CLAIM: Final = f"""
define internal i1 @claim(ptr %pool, ptr %context) {{
  %unclaimed = load atomic i64, ptr %pool monotonic, align 8
  %some = icmp sgt i64 %unclaimed, 0
  br i1 %some, label %try, label %none
none:
  ret i1 false
try:
  %task = sub i64 %unclaimed, 1
  %exchange = cmpxchg ptr %pool, i64 %unclaimed, i64 %task acquire monotonic
  %won = extractvalue {{i64, i1}} %exchange, 1
  br i1 %won, label %run, label %done
run:
  %function.at = getelementptr i64, ptr %pool, i64 {Pool.FUNCTION}
  %function = load ptr, ptr %function.at
  %buffers.at = getelementptr i64, ptr %pool, i64 {Pool.BUFFERS}
  %buffers = load ptr, ptr %buffers.at
  {_MARK}
  %status = call i32 %function(ptr %buffers, ptr %context, i64 %task)
  {_REWIND}
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %finish, label %fail
fail:
  %failed.at = getelementptr i64, ptr %pool, i64 {Pool.FAILED}
  store atomic i64 1, ptr %failed.at monotonic, align 8
  br label %finish
finish:
  %finished.at = getelementptr i64, ptr %pool, i64 {Pool.FINISHED}
  %was_finished = atomicrmw add ptr %finished.at, i64 1 release
  br label %done
done:
  ret i1 true
}}

define internal i64 @idle(i64 %spins, ptr %context) {{
  %long = icmp sgt i64 %spins, {_SPINS_BEFORE_YIELDING}
  br i1 %long, label %yield, label %spin
yield:
  %yield.at = getelementptr i64, ptr %context, i64 {Context.YIELD}
  %give_up = load ptr, ptr %yield.at
  %ignored = call i32 %give_up()
  %poll.at = getelementptr i64, ptr %context, i64 {Context.POLL}
  %poll = load volatile i64, ptr %poll.at
  %wanted = icmp ne i64 %poll, 0
  br i1 %wanted, label %answer, label %spin
answer:
  %answer.at = getelementptr i64, ptr %context, i64 {Context.ANSWER}
  %host = load ptr, ptr %answer.at
  %heeded_by_the_tasks = call i32 %host()
  br label %spin
spin:
  call void @relax()
  %more = add i64 %spins, 1
  ret i64 %more
}}
"""

# Tasks may update memory in place, so they cannot run twice. If a shared one fails, `run_entry` starts again from
# the first stage with no help, which also makes the first failure the one that is reported.
RUN_TASKS: Final = (
    _CLAIM
    + f"""
define internal i32 @run_tasks(ptr %function, ptr %buffers, ptr %context, i64 %count) {{
entry:
  %pool.at = getelementptr i64, ptr %context, i64 {Context.POOL}
  %pool = load ptr, ptr %pool.at
  %has_workers = icmp ne ptr %pool, null
  %several = icmp sgt i64 %count, 1
  %share = and i1 %has_workers, %several
  br i1 %share, label %post, label %alone
post:
  %function.at = getelementptr i64, ptr %pool, i64 {Pool.FUNCTION}
  store ptr %function, ptr %function.at
  %buffers.at = getelementptr i64, ptr %pool, i64 {Pool.BUFFERS}
  store ptr %buffers, ptr %buffers.at
  %failed.at = getelementptr i64, ptr %pool, i64 {Pool.FAILED}
  store atomic i64 0, ptr %failed.at monotonic, align 8
  %finished.at = getelementptr i64, ptr %pool, i64 {Pool.FINISHED}
  store atomic i64 0, ptr %finished.at monotonic, align 8
  store atomic i64 %count, ptr %pool release, align 8
  br label %help
help:
  %helped = call i1 @claim(ptr %pool, ptr %context)
  br i1 %helped, label %help, label %wait
wait:
  %spins = phi i64 [0, %help], [%more, %wait]
  %more = call i64 @idle(i64 %spins, ptr %context)
  %finished = load atomic i64, ptr %finished.at acquire, align 8
  %all = icmp eq i64 %finished, %count
  br i1 %all, label %joined, label %wait
joined:
  %failed = load atomic i64, ptr %failed.at monotonic, align 8
  %fine = icmp eq i64 %failed, 0
  %outcome = select i1 %fine, i32 0, i32 {Trouble.SHARED_TASK}
  ret i32 %outcome
alone:
  %task = phi i64 [0, %entry], [%next, %run]
  %left = icmp slt i64 %task, %count
  br i1 %left, label %run, label %success
run:
  %status = call i32 %function(ptr %buffers, ptr %context, i64 %task)
  %next = add i64 %task, 1
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %alone, label %failure
failure:
  ret i32 %status
success:
  ret i32 0
}}

define internal i32 @run_entry(ptr %stages, ptr %buffers, ptr %context) {{
  {_MARK}
  %status = call i32 %stages(ptr %buffers, ptr %context)
  %again = icmp eq i32 %status, {Trouble.SHARED_TASK}
  br i1 %again, label %alone, label %done
alone:
  {_REWIND}
  %pool.at = getelementptr i64, ptr %context, i64 {Context.POOL}
  %pool = load ptr, ptr %pool.at
  store ptr null, ptr %pool.at
  %second = call i32 %stages(ptr %buffers, ptr %context)
  store ptr %pool, ptr %pool.at
  ret i32 %second
done:
  ret i32 %status
}}

define void @work(ptr %pool, ptr %context) {{
entry:
  %quit.at = getelementptr i64, ptr %pool, i64 {Pool.QUIT}
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %look], [%more, %rest]
  %worked = call i1 @claim(ptr %pool, ptr %context)
  br i1 %worked, label %look, label %rest
rest:
  %more = call i64 @idle(i64 %spins, ptr %context)
  %quit = load atomic i64, ptr %quit.at monotonic, align 8
  %stay = icmp eq i64 %quit, 0
  br i1 %stay, label %look, label %leave
leave:
  ret void
}}
"""
)

# `left` counts the leapfrog steps down, so that the host can go on after supplying memory.
LEAPFROG_LOOP: Final = f"""
define i32 @leap(ptr %model, ptr %model_buffers, ptr %buffers, ptr %context, ptr %halted, ptr %rejected, ptr %left) {{
entry:
  %log.at = getelementptr i64, ptr %context, i64 {Context.LOG}
  %tape.at = getelementptr i64, ptr %context, i64 {Context.TAPE}
  %tape = load ptr, ptr %tape.at
  br label %test
test:
  %count = load i64, ptr %left
  %stop = load i64, ptr %halted
  %some = icmp sgt i64 %count, 0
  %running = icmp eq i64 %stop, 0
  %go = and i1 %some, %running
  br i1 %go, label %gradient, label %done
gradient:
  %log = load ptr, ptr %log.at
  store ptr %tape, ptr %tape.at
  %status = call i32 %model(ptr %model_buffers, ptr %context)
  %ordinary = icmp ult i32 %status, {FATAL}
  br i1 %ordinary, label %step, label %trouble
trouble:
  %again = icmp uge i32 %status, {Trouble.LOG_FULL}
  %log.now = load ptr, ptr %log.at
  %log.kept = select i1 %again, ptr %log, ptr %log.now
  store ptr %log.kept, ptr %log.at
  ret i32 %status
step:
  %site = zext i32 %status to i64
  store i64 %site, ptr %rejected
  %ignored = call i32 @run(ptr %buffers, ptr %context)
  %fewer = sub i64 %count, 1
  store i64 %fewer, ptr %left
  br label %test
done:
  ret i32 0
}}
"""
