import os
import subprocess
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from packaging.version import Version

from rpvbnn import devices
from rpvbnn.data.dataset import Dataset
from rpvbnn.pipeline.fit import prepare
from rpvbnn.presets import method_settings
from rpvbnn.projections.families import LEARNT
from tests.fake_gpu import FakeGpu


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("slow"):
            if seen[item.function] % 3:
                item.add_marker("slow")
            seen[item.function] += 1


@pytest.fixture(autouse=True)
def seeded():
    """Loaders and samplers draw from torch's global generator."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder with the files that the docs' examples name."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(44, 9))).add_prefix("gene")
    table.assign(diagnosis=np.where(table.gene0 > 0, "high", "low"))[:40].to_csv(
        "tumours.csv", index=False
    )
    table[40:].to_csv("new.csv", index=False)
    return tmp_path


def run_python(code):
    """The names that a page's code defines. Any family that it adds is taken out again."""
    names = {}
    families = dict(LEARNT)
    try:
        exec(code, names)
    finally:
        LEARNT.clear()
        LEARNT.update(families)
    return names


@pytest.fixture
def make_problem():
    """A problem whose label is the sign of the sum of features 3 and 7."""

    def make(method="paper", rows=60, features=12, **changes):
        x = np.random.default_rng(0).normal(size=(rows, features))
        changes = {key.replace("__", "."): value for key, value in changes.items()}
        settings = method_settings(method, {"trainer.max_epochs": 30, **changes})
        return prepare(Dataset(x, x[:, 3] + x[:, 7] > 0), settings)

    return make


@pytest.fixture(scope="session")
def can_isolate():
    command = "unshare -n ip link set lo up"
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0


@pytest.fixture
def undrawn(monkeypatch):
    """Sweeps skip their report and plots, which the tests of the finished folder look at."""
    from rpvbnn.sweep.folder import outputs

    page = SimpleNamespace(html=lambda: "")
    monkeypatch.setattr(outputs, "ModelReport", lambda *_: SimpleNamespace(page=lambda *_: page))
    monkeypatch.setattr(outputs, "dimension_png", lambda model: b"")
    monkeypatch.setattr(outputs, "elbo_figure", lambda members, summary: None)
    monkeypatch.setattr(outputs, "to_file", lambda figure, kind: b"")


@pytest.fixture(scope="session")
def triton_device():
    """Where Triton's kernels run: on a GPU if there is one, else in the interpreter."""
    triton = pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield "cuda"
        return
    if Version(triton.__version__) < Version("3.8") and Version(np.__version__) >= Version("2.4"):
        pytest.skip("this Triton's interpreter needs NumPy below 2.4")
    os.environ["TRITON_INTERPRET"] = "1"
    # Lightning may have imported Triton already, and with it these two as device functions.
    for name in ("max", "sum"):
        setattr(triton.language, name, triton.jit(getattr(triton.language, name).fn))
    yield "cpu"
    del os.environ["TRITON_INTERPRET"]


@pytest.fixture
def cards(monkeypatch):
    """Makes torch see cards of these capabilities."""

    def fake(*capabilities, built="sm_75 sm_80 sm_90a sm_100 compute_120"):
        answers = {
            "is_available": lambda: bool(capabilities),
            "device_count": lambda: len(capabilities),
            "current_device": lambda: 0,
            "get_arch_list": built.split,
            "get_device_capability": lambda index=None: capabilities[index or 0],
            "get_device_name": lambda index=None: "Card",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setenv(devices.VISIBLE, "")

    devices.say_once.cache_clear()
    return fake


@pytest.fixture
def gpu(triton_device, cards, monkeypatch):
    """Runs the test on the GPU if there is one, and else on a stand-in with the interpreter."""
    if triton_device == "cuda":
        yield
        return
    from triton.runtime.interpreter import GridExecutor

    from rpvbnn.engines.gpu.engine import GpuEngine
    from rpvbnn.projections import random

    cards((9, 0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (8e10, 8e10))
    with FakeGpu() as fake:
        monkeypatch.setattr(GridExecutor, "__call__", fake.launching(GridExecutor.__call__))
        monkeypatch.setattr(GpuEngine, "_capture", lambda own: fake.graph_of(own._launch_step))
        yield
    random._orthonormaliser.cache_clear()  # of the stand-in's tensors
