"""Which engine a fit gets, and what happens when the GPU engine cannot be trusted."""

import pytest
import torch

from rpvbnn.network import selection
from rpvbnn.network.autograd import AutogradEngine
from rpvbnn.network.cpu.engine import CpuEngine
from rpvbnn.network.selection import select_engine


def test_the_fast_engine_is_the_default(case, caplog):
    assert isinstance(select_engine(*case.parts()), CpuEngine)
    assert isinstance(select_engine(*case.but(engine="autograd").parts()), AutogradEngine)
    assert not caplog.records


def test_float64_falls_back_with_a_warning(case, caplog):
    assert isinstance(select_engine(*case.parts(dtype=torch.float64)), AutogradEngine)
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "float32" in caplog.text


@pytest.fixture
def select_for_gpu(triton_device, monkeypatch):
    """Selects as on a GPU, for a fit that is under way, and checks that its state is kept."""
    from rpvbnn.network.gpu.engine import GpuEngine

    if triton_device == "cpu":
        monkeypatch.setattr(selection, "_fast_engine", lambda stack: GpuEngine)

    def select(case):
        stack, moments, rows, schedule = case.parts(triton_device)
        AutogradEngine(stack, moments, rows, schedule).train(range(1))
        before = torch.stack([stack.mu, stack.rho, *moments])
        engine = select_engine(stack, moments, rows, schedule)
        assert torch.equal(torch.stack([stack.mu, stack.rho, *moments]), before)
        return engine

    return select


@pytest.mark.parametrize(
    "changes",
    [
        {"dims": (3,), "max_epochs": 1, "lr": 1e-7, "activation": "relu"},
        {"rows": 31, "batch_size": 16, "classes": 3, "kl_warmup": 0.5, "weighted": True},
    ],
)
def test_sound_kernels_pass_their_trial(select_for_gpu, case, caplog, changes):
    case = case.but(**changes)
    engine = select_for_gpu(case)
    assert type(engine).__name__ == "GpuEngine", caplog.text
    assert not caplog.records
    reference = case.reference()
    reference.train(range(1))
    assert engine.train(range(1)) == pytest.approx(reference.train(range(1)), rel=0.01)


def test_an_uncovered_prior_falls_back(select_for_gpu, case, caplog):
    assert isinstance(select_for_gpu(case.but(learn_input_prior=True)), AutogradEngine)
    assert "input priors" in caplog.text


def fail(*arguments):
    raise RuntimeError("no compiler")


def halve_gradient(networks, order, batch, gradient):
    gradient *= 0.5


def shift_totals(networks, order, batch, exact):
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
def test_faulty_kernels_fall_back(select_for_gpu, case, caplog, monkeypatch, method, fault, reason):
    from rpvbnn.network.gpu.passes import Networks

    sound = getattr(Networks, method)

    def faulty(*arguments, **options):
        sound(*arguments, **options)
        fault(*arguments, **options)

    monkeypatch.setattr(Networks, method, faulty)
    assert isinstance(select_for_gpu(case.but(dims=(3,))), AutogradEngine)
    assert reason in caplog.text


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestOnGpu:
    def test_a_graph_that_does_nothing_falls_back(self, select_for_gpu, case, caplog, monkeypatch):
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
        assert isinstance(select_for_gpu(case), AutogradEngine)
        assert "after step 1 differs" in caplog.text

    def test_large_tiles_pass_their_trial(self, select_for_gpu, case, caplog):
        case = case.but(dims=(580, 600), rows=3000, batch_size=512, hidden=64, classes=10)
        assert type(select_for_gpu(case)).__name__ == "GpuEngine", caplog.text
