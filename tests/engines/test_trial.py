"""The trial that the GPU engine must pass before it is trusted with a fit."""

import pytest
import torch

from rpvbnn.engines.base import EngineError
from rpvbnn.engines.reference import ReferenceEngine
from tests.engines.conftest import EVIDENCE

pytestmark = pytest.mark.gpu


@pytest.fixture
def try_on_gpu(triton_device):
    """Builds the engine for a fit that is under way, and checks that its state is kept."""
    from rpvbnn.engines.gpu.engine import GpuEngine

    def build(case):
        stack, moments, rows, schedule = case.parts(triton_device)
        ReferenceEngine(stack, moments, rows, schedule).train(range(1))
        before = torch.stack([stack.mu, stack.rho, *moments])
        try:
            return GpuEngine(stack, moments, rows, schedule)
        finally:
            assert torch.equal(torch.stack([stack.mu, stack.rho, *moments]), before)

    return build


@pytest.mark.parametrize(
    "changes",
    [
        {"dims": (3,), "max_epochs": 1, "lr": 1e-7, "activation": "relu"},
        {"rows": 31, "batch_size": 16, "classes": 3, "kl_warmup": 0.5, "weighted": True},
        {"dims": (3,), "classes": 3, **EVIDENCE},
    ],
)
def test_sound_kernels_pass_their_trial(try_on_gpu, case, changes):
    case = case.but(**changes)
    engine = try_on_gpu(case)
    reference = case.reference()
    reference.train(range(1))
    assert engine.train(range(1)) == pytest.approx(reference.train(range(1)), rel=0.01)


def test_the_trial_of_a_further_round_takes_that_rounds_steps(triton_device, case, monkeypatch):
    from rpvbnn.engines.gpu.engine import GpuEngine, Networks

    case = case.but(dims=(3,), max_epochs=None, round=2, **EVIDENCE)
    GpuEngine(*case.parts(triton_device))
    monkeypatch.setattr(Networks, "_prior_std", lambda networks: networks.stack.prior_std)
    with pytest.raises(EngineError, match="after step 4 differs"):
        GpuEngine(*case.parts(triton_device))


def test_an_uncovered_prior_is_refused(try_on_gpu, case):
    with pytest.raises(EngineError, match="input priors"):
        try_on_gpu(case.but(learn_input_prior=True))


def fail(*arguments):
    raise RuntimeError("no compiler")


def halve_gradient(networks, order, minibatch, gradient):
    gradient *= 0.5


def shift_totals(networks, order, minibatch, exact):
    networks.totals += 1e-3


def drop_next_noise(networks, *arguments):
    size = networks.stack.mu.shape[1]
    networks.weights[:, :size] = networks.stack.mu.detach()


@pytest.mark.parametrize(
    ("method", "fault", "reason"),
    [
        ("update", fail, "no compiler"),
        ("backward", halve_gradient, "after step 0 differs"),
        ("forward", shift_totals, "log-likelihood differs"),
        ("update", drop_next_noise, "after step 1 differs"),
    ],
)
def test_faulty_kernels_are_refused(try_on_gpu, case, monkeypatch, method, fault, reason):
    from rpvbnn.engines.gpu.engine import Networks

    sound = getattr(Networks, method)

    def faulty(*arguments, **options):
        sound(*arguments, **options)
        fault(*arguments, **options)

    monkeypatch.setattr(Networks, method, faulty)
    with pytest.raises(EngineError, match=reason):
        try_on_gpu(case.but(dims=(3,)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestOnGpu:
    def test_a_graph_that_does_nothing_is_refused(self, try_on_gpu, case, monkeypatch):
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
        with pytest.raises(EngineError, match="after step 1 differs"):
            try_on_gpu(case)

    @pytest.mark.parametrize("model", [{}, EVIDENCE], ids=["paper", "evidence"])
    def test_large_tiles_pass_their_trial(self, try_on_gpu, case, model):
        case = case.but(dims=(580, 600), rows=3000, batch_size=512, hidden=64, classes=10)
        assert type(try_on_gpu(case.but(**model))).__name__ == "GpuEngine"
