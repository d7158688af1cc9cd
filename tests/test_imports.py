import gc
import importlib
import inspect
import subprocess
import sys
import weakref
from contextlib import suppress

import pytest
import torch

from rpvbnn import imports, parts
from rpvbnn.imports import uncollected


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_collector_rests_only_inside_the_block():
    with suppress(ImportError), uncollected():
        assert not gc.isenabled()
        garbage = weakref.ref(Cycle())
        raise ImportError
    assert gc.isenabled()
    gc.collect()
    assert garbage() is None


@pytest.mark.parametrize(("change", "undo"), [(gc.disable, gc.enable), (gc.freeze, gc.unfreeze)])
def test_a_users_own_choice_for_the_collector_stays(change, undo):
    change()
    try:
        before = gc.isenabled(), gc.get_freeze_count() > 0
        with uncollected():
            pass
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == before
    finally:
        undo()


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A package whose module `heavy` is postponed, and notes each time that it runs."""
    (tmp_path / "library").mkdir()
    (tmp_path / "library/__init__.py").write_text("runs = []\nfrom library import heavy")
    (tmp_path / "library/heavy.py").write_text("from library import runs\nruns.append(1)\nx = 7")
    (tmp_path / "library/compiler.py").write_text("from library import runs\nfound = len(runs)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(imports, "POSTPONED", ["library.heavy"])
    monkeypatch.setattr(imports, "_COMPILER", "library.compiler")
    imports.postpone()
    yield importlib.import_module("library")
    imports.stop_postponing()
    for name in ("library", "library.heavy", "library.compiler"):
        sys.modules.pop(name, None)


def test_a_postponed_module_runs_once_when_a_name_is_looked_up(library):
    import library.heavy

    inspect.stack()  # which PyTorch calls, and which looks at every module
    assert library.runs == []
    from library.heavy import x

    assert (x, hasattr(library.heavy, "y")) == (7, False)
    imports.stop_postponing()
    assert library.runs == [1]


def test_the_compiler_finds_nothing_postponed(library):
    assert importlib.import_module("library.compiler").found == 1


def test_a_users_code_finds_nothing_postponed(library):
    parts.locate("model", "rpvbnn.nn.BayesMLP")
    assert library.runs == []
    parts.locate("model", "collections.Counter")
    assert (library.runs, imports.postponing()) == ([1], False)


def test_nothing_of_an_unknown_release_of_torch_is_postponed(monkeypatch):
    for release, postponed in (("2.14.1+cpu", True), ("2.140.0", False)):
        monkeypatch.setattr(torch, "__version__", release)
        assert bool(imports._POSTPONER.find_spec("torch.hub", torch.__path__)) == postponed


@pytest.mark.slow
def test_the_libraries_work_after_a_postponement():
    code = """
import sys
from rpvbnn import imports
imports.postpone()
import scipy.spatial, torch
assert ("torch._decomp" not in sys.modules) == imports.known_torch()
module = torch.export.export(torch.nn.Linear(2, 3), (torch.ones(4, 2),)).module()
assert module(torch.ones(4, 2)).shape == (4, 3)
assert torch.linalg.eigh(torch.eye(3, device="meta")).eigenvalues.shape == (3,)
assert torch.distributions.Normal(0.0, 1.0).cdf(torch.tensor(0.0)) == 0.5
assert torch.masked.sum(torch.ones(2), mask=torch.tensor([True, False])) == 1
"""
    subprocess.run([sys.executable, "-c", code], check=True)
