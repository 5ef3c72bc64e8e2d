"""Builds the plans of one Stan program, for one set of the facts that its code is specialized on."""

from collections.abc import Collection, Mapping
from enum import Enum
from functools import cached_property

from stannite.compiler import pipeline
from stannite.compiler.lower.programs import lower_constrain, lower_density, lower_unconstrain
from stannite.compiler.lower.setup import Setup, lower_setup
from stannite.compiler.staging.device import plan_for_device
from stannite.compiler.staging.threads import plan_for_one_thread, plan_for_threads
from stannite.ir.program import Plan
from stannite.ir.verify import verify
from stannite.language import deep_recursion, tree


class Job(Enum):
    SETUP = "setup"
    GRADIENT = "gradient"
    DEVICE_GRADIENT = "gradient on a device"
    GRADIENT_WITHOUT_JACOBIAN = "gradient without the Jacobian"
    DEVICE_GRADIENT_WITHOUT_JACOBIAN = "gradient without the Jacobian on a device"
    DIAGNOSIS = "diagnosis"  # the log density, stopping at its first term that is not finite
    CONSTRAIN = "constrain"
    CONSTRAIN_PARAMETERS = "constrain, without generated quantities"
    DEVICE_CONSTRAIN = "constrain on a device"
    UNCONSTRAIN = "unconstrain"


class Compiler:
    def __init__(
        self, program: tree.Program, facts: Mapping[str, int], without: Collection[str] = ()
    ) -> None:
        """`without` names passes to leave out."""
        self.program = program
        self.facts = facts
        self.without = without

    @cached_property
    def _setup(self) -> Setup:
        return lower_setup(self.program, self.facts)

    def plan(self, job: Job) -> Plan:
        with deep_recursion():
            plan = self._plan(job)
            verify(plan.program, "staging")
        return plan

    def _plan(self, job: Job) -> Plan:
        match job:
            case Job.SETUP:
                program, passes, stage = self._setup.program, pipeline.ONCE, plan_for_one_thread
            case Job.GRADIENT | Job.GRADIENT_WITHOUT_JACOBIAN:
                program = lower_density(self._setup, jacobian=job is Job.GRADIENT)
                passes, stage = pipeline.GRADIENT, plan_for_threads
            case Job.DEVICE_GRADIENT | Job.DEVICE_GRADIENT_WITHOUT_JACOBIAN:
                program = lower_density(self._setup, jacobian=job is Job.DEVICE_GRADIENT)
                passes, stage = pipeline.GRADIENT, plan_for_device
            case Job.DIAGNOSIS:
                program, passes, stage = (
                    lower_density(self._setup, diagnose=True),
                    pipeline.ONCE,
                    plan_for_one_thread,
                )
            case Job.CONSTRAIN:
                program, passes, stage = lower_constrain(self._setup), pipeline.CONSTRAIN, plan_for_one_thread
            case Job.CONSTRAIN_PARAMETERS:
                program = lower_constrain(self._setup, generated=False)
                passes, stage = pipeline.ONCE, plan_for_one_thread
            case Job.DEVICE_CONSTRAIN:
                program, passes, stage = lower_constrain(self._setup), pipeline.CONSTRAIN, plan_for_device
            case Job.UNCONSTRAIN:
                program, passes, stage = lower_unconstrain(self._setup), pipeline.ONCE, plan_for_one_thread
        return stage(pipeline.run_passes(program, passes, self.without))
