import numpy as np
import pytest

from rpvbnn import RPVBNNClassifier
from rpvbnn.data.dataset import Dataset
from rpvbnn.likelihoods import Categorical, Gaussian
from rpvbnn.methods.stacking import stacking_weights
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings


def test_it_recovers_the_mixture_that_drew_the_labels_and_copies_share_their_weight():
    rng = np.random.default_rng(0)
    parts = rng.dirichlet(np.full(3, 0.3), (3, 4000))
    truth = 0.7 * parts[0] + 0.3 * parts[1]
    labels = (rng.random((4000, 1)) > truth.cumsum(1)).sum(1)
    weights = stacking_weights(parts[[0, 0, 1, 2]], Categorical.numbered(3), labels)
    np.testing.assert_allclose(weights, [0.35, 0.35, 0.3, 0], atol=0.03)


def test_a_number_is_stacked_by_least_squares_on_the_weighted_rows():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(3, 60))
    counted = np.arange(60) < 40
    targets = np.where(counted, [0.25, 0.75, 0] @ means, means[2]).astype(np.float32)
    parts = np.stack([means, means**2], -1)
    weights = stacking_weights(parts, Gaussian(), targets, counted * 1.0)
    np.testing.assert_allclose(weights, [0.25, 0.75, 0], atol=0.01)


def test_a_deep_ensemble_averages_distinct_networks_without_noise_in_their_weights():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6))
    y = x[:, 0] * x[:, 1] > 0
    settings = {"method.count": 3, "trainer.lr": 0.01}
    model = RPVBNNClassifier(method="deep_ensemble", settings=settings).fit(x[:200], y[:200])
    assert model.score(x[200:], y[200:]) > 0.75
    parts = model._ensemble.components
    assert [part.weight for part in parts] == pytest.approx([1 / 3] * 3)
    assert max(part.fitted.posterior.rho.max() for part in parts) < -15
    found = model.predict_uncertainty(x[200:])
    p = model.predict_proba(x[200:])
    np.testing.assert_allclose(found.total, -(p * np.log(p)).sum(1), atol=1e-9)
    assert found.min().min() >= 0
    assert found.epistemic.max() > 0.01


def test_the_model_for_aligned_batches_is_stacked_too():
    rng = np.random.default_rng(0)
    sites = np.arange(400) % 2
    x = rng.normal(size=(400, 4))
    rows = Dataset(x + 0.3 * sites[:, None], x[:, 0] > 0, batches=sites)
    changes = {"weighting.name": "stacking", "trainer.max_epochs": 100, "averaging.max_dim": 4}
    train, validation, new = (rows.take(part) for part in np.split(np.arange(400), [120, 200]))
    model = fit_in_memory(prepare(train, method_settings("paper", changes), validation=validation))
    assert "stacking" in model.for_batches.findings.weighted_by
    shifted = model.rows(new.features + 9 * new.batches[:, None], batches=new.batches)
    assert (model.predict(shifted).predictive.argmax(1) == new.labels).mean() > 0.85
