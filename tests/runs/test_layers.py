"""The way from a public call to the sampler, and what each layer leaves alone."""

import inspect
import subprocess
import sys
import traceback

import pytest
from runs.support import DATA, model, sample

import stannite as st
from stannite.runs.groups import ChainGroup
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.wording import argument, arguments_as_flags


def test_no_property_of_a_bound_model_compiles(monkeypatch):
    bound = BoundModel(model()._program, DATA, DeviceRequest("cpu"))
    monkeypatch.delattr("stannite.runtime.model.cached")
    properties = [name for name, each in vars(BoundModel).items() if inspect.isdatadescriptor(each)]
    assert [getattr(bound, name) for name in properties if name[0] != "_"] == [4]


def test_formulas_and_programs_reach_their_chains_by_one_path(monkeypatch):
    paths = []

    def note(*_):
        paths.append(
            [
                each.name
                for each in traceback.extract_stack()
                if "stannite/runs" in each.filename.replace("\\", "/")
            ]
        )
        raise st.SamplingError("far enough")

    monkeypatch.setattr(ChainGroup, "_begin", note)
    for call in (sample, lambda: st.brm("y ~ 1", {"y": [1.0, 2.0, 4.0]}, init=0, device="cpu")):
        with pytest.raises(st.SamplingError, match="far enough"):
            call()
    assert paths[0] == paths[1] != []


def test_checking_a_program_imports_nothing_heavy():
    script = "import sys, stannite; stannite.Model(code='model {}'); print({'numpy', 'llvmlite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_an_argument_is_named_as_its_caller_would_type_it():
    def names():
        return [
            argument("device", "cpu"),
            argument("time_limit"),
            argument("rescor", False, flag="--no-rescor"),
        ]

    with arguments_as_flags():
        assert names() == ["`--device cpu`", "`--time-limit`", "`--no-rescor`"]
    assert names() == ['`device="cpu"`', "`time_limit=`", "`rescor=False`"]
