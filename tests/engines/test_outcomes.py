"""The fused engines on numbers and on censored times."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rpvbnn.engines.reference import ReferenceEngine
from rpvbnn.likelihoods.survival import STEEPEST
from rpvbnn.outcomes.base import Choices
from rpvbnn.outcomes.numbers.outcome import Numbers
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, records
from tests.engines.conftest import EVIDENCE, slow_in_the_interpreter


def parts(case, kind, device="cpu", dtype=torch.float32):
    stack, moments, rows, schedule = case.parts(device, dtype)
    rng, signal = np.random.default_rng(1), rows.inputs[0][:, 0].cpu().numpy()
    labels = signal + rng.normal(size=case.rows)
    if kind is SurvivalTimes:
        labels = records(rng.random(case.rows) < 0.7, np.exp(-labels).round(1))
    likelihood = kind.learn(labels, Choices()).likelihood
    targets = torch.from_numpy(likelihood.encode(labels)).to(device)
    weights = rows.weights / 3 if case.weighted else rows.weights  # as if rows came in threes
    likelihood = likelihood.weighted(weights.cpu().numpy())
    rows = replace(rows, labels=targets, weights=weights, likelihood=likelihood)
    return stack, moments, rows, schedule


def assert_same_moments(fast, engine, reference):
    tolerance = 0.03 if fast.name == "cuda" else 5e-5  # only a real GPU rounds to TF32
    for got, wanted in zip(engine.moments.cpu(), reference.moments, strict=True):
        assert ((got - wanted).norm(dim=1) < tolerance * wanted.norm(dim=1)).all()


@pytest.mark.parametrize("kind", [Numbers, SurvivalTimes])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"depth": 0},
        {"depth": 2, "rows": 300},
        {"rows": 31, "batch_size": 12},
        {"weighted": True},
        {"rows": 31, "batch_size": 12, "mc_samples": 2},
        {"linear_path": True},
        {"learn_scale": True},
        {"activation": "even_silu"},
        EVIDENCE,
        {**EVIDENCE, "depth": 0},
        {**EVIDENCE, "depth": 2, "rows": 300},
        {**EVIDENCE, "weighted": True, "rows": 31, "batch_size": 12},
    ],
)
@slow_in_the_interpreter
def test_gradients_and_draws_match_autograd_in_float64(fast, case, kind, changes):
    case = case.but(max_epochs=1, **changes)
    engine = fast.engine(*parts(case, kind, fast.device))
    reference = ReferenceEngine(*parts(case, kind, dtype=torch.float64))
    wanted = reference.log_likelihood([0, 1], range(3))
    np.testing.assert_allclose(engine.log_likelihood([0, 1], range(3)), wanted, rtol=1e-5)
    engine.train(range(1))
    reference.train(range(1))
    assert_same_moments(fast, engine, reference)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Numbers, SurvivalTimes])
def test_whole_fits_match_autograd(fast, case, kind):
    case = case.but(dims=(3,), max_epochs=8, weighted=True, **EVIDENCE)
    engine = fast.engine(*parts(case, kind, fast.device))
    reference = ReferenceEngine(*parts(case, kind, dtype=torch.float64))
    tolerance = 0.03 if fast.name == "cuda" else 1e-4
    np.testing.assert_allclose(engine.train(range(8)), reference.train(range(8)), rtol=tolerance)
    assert_same_moments(fast, engine, reference)


def test_a_risk_beyond_the_steepest_has_autograds_gradient(fast, case):
    case = case.but(dims=(3,), depth=0, max_epochs=1)
    engine = fast.engine(*parts(case, SurvivalTimes, fast.device))
    reference = ReferenceEngine(*parts(case, SurvivalTimes, dtype=torch.float64))
    for one in (engine, reference):
        one.stack.mu[0, 0] = STEEPEST  # the bias, so that about half of the rows are beyond it
        one.train(range(1))
    assert_same_moments(fast, engine, reference)


@pytest.mark.parametrize("kind", [Numbers, SurvivalTimes])
@pytest.mark.sampled
@pytest.mark.gpu
def test_the_gpu_engine_passes_its_trial_with_a_step_that_a_graph_can_hold(gpu, case, kind):
    from rpvbnn.engines.gpu.engine import GpuEngine

    case = case.but(dims=(3,), rows=31, batch_size=16, weighted=True, **EVIDENCE)
    assert GpuEngine(*parts(case, kind, "cuda"))._graph is not None
