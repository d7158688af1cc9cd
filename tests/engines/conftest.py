from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from rpvbnn.engines.base import ProjectedRows, Schedule
from rpvbnn.engines.layout import FlatStack, Layout
from rpvbnn.engines.reference import ReferenceEngine
from rpvbnn.nn.posterior import Posterior, final_elbos
from rpvbnn.settings import TrainerSettings

# Spelt out, so that tuning the defaults moves no test.
MODEL = {
    "hidden": 6,
    "depth": 1,
    "activation": "silu",
    "prior_std": 1.3,
    "fan_in_prior": False,
    "learn_scale": False,
    "linear_path": False,
    "init_rho": -2.0,
}
# The parts of a member of method=evidence.
EVIDENCE = {"activation": "even_silu", "learn_scale": True, "linear_path": True}
TRAINER = {
    "max_epochs": 4,
    "max_steps": None,
    "round_epochs": 2,
    "max_rounds": 4,
    "batch_size": None,
    "lr": 0.02,
    "final_lr_ratio": 0.1,
    "mc_samples": 1,
    "kl_weight": 1.0,
    "kl_warmup": 0.0,
    "engine": "auto",
}


@dataclass(frozen=True)
class Case:
    """A small fit. A member's inputs and seed follow from its dimension alone."""

    dims: tuple = (2, 5)
    rows: int = 30
    classes: int = 2
    weighted: bool = False
    learn_input_prior: bool = False
    round: int = 0
    settings: dict = field(default_factory=dict)

    def but(self, **changes):
        own = {name: changes.pop(name) for name in list(changes) if hasattr(self, name)}
        assert changes.keys() <= MODEL.keys() | TRAINER.keys()
        return replace(self, **own, settings=self.settings | changes)

    def parts(self, device="cpu", dtype=torch.float32):
        """An engine's arguments."""
        model, trainer = (
            {name: self.settings.get(name, value) for name, value in section.items()}
            for section in (MODEL, TRAINER)
        )
        rho, std, outputs = model.pop("init_rho"), model.pop("prior_std"), self.classes
        shape = {"out_features": 1 if outputs == 2 else outputs, "std": std, **model}
        layout = Layout(**shape, learn_input_prior=self.learn_input_prior)
        layout = Layout.of(layout.network(1))  # without a hidden layer, there is no linear path
        seeds = [1_000_003 * dim for dim in self.dims]
        posteriors = [
            Posterior.of(layout.network(dim, init_rho=rho, seed=seed), dim, seed)
            for dim, seed in zip(self.dims, seeds, strict=True)
        ]
        stack = FlatStack(layout, posteriors).to(device, dtype)
        rng = np.random.default_rng(0)
        labels = rng.integers(self.classes, size=self.rows)
        weights = rng.uniform(0, 2, self.rows) if self.weighted else np.ones(self.rows)
        inputs = [np.random.default_rng(d).standard_normal((self.rows, d)) for d in self.dims]
        for x in inputs:
            x[:, 0] += 2 * labels / (self.classes - 1) - 1
        rows = ProjectedRows(
            [torch.tensor(x, dtype=torch.float32, device=device) for x in inputs],
            torch.tensor(labels, device=device),
            torch.tensor(weights, dtype=torch.float32, device=device),
        )
        moments = stack.mu.new_zeros(4, *stack.mu.shape)
        return stack, moments, rows, Schedule(TrainerSettings(**trainer), self.rows, 7, self.round)

    def reference(self):
        return ReferenceEngine(*self.parts(dtype=torch.float64))


@pytest.fixture
def case():
    return Case()


@pytest.fixture(autouse=True)
def one_thread():
    """Torch's pool costs far more than it saves on tensors this small."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@dataclass(frozen=True)
class Backend:
    name: str
    engine: type
    device: str = "cpu"

    def __call__(self, case):
        return self.engine(*case.parts(self.device))


@pytest.fixture(params=["cpu", "interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def fast(request, monkeypatch):
    """Builds a fast engine for a case."""
    if request.param == "cpu":
        from rpvbnn.engines.cpu.engine import CpuEngine

        return Backend("cpu", CpuEngine)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if request.param == "interpreter" and torch.cuda.is_available():
        pytest.skip("the kernels are compiled for the GPU in this process")
    device = request.getfixturevalue("triton_device")
    from rpvbnn.engines.gpu.engine import GpuEngine

    if request.param == "interpreter":
        # It doubles the interpreter's work, and test_trial.py covers it.
        monkeypatch.setattr(GpuEngine, "_verify", lambda engine: None)
    return Backend(request.param, GpuEngine, device)


slow_in_the_interpreter = pytest.mark.parametrize(
    "fast",
    [
        "cpu",
        pytest.param("interpreter", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ],
    indirect=True,
)


def elbos_of(engine, settings):
    return final_elbos(engine.log_likelihood, engine.kl(), settings)
