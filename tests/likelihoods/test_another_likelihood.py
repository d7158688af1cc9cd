"""A new kind of outcome is one class: the pipeline asks it everything that depends on the kind."""

from dataclasses import dataclass

import numpy as np
import torch

from rpvbnn.data.dataset import Dataset
from rpvbnn.likelihoods import Likelihood
from rpvbnn.methods import method_settings
from rpvbnn.training.pipeline import fit_ensemble
from rpvbnn.training.problem import Problem

NOISE = 0.3


@dataclass
class KnownNoise(Likelihood):
    outputs = 1

    @classmethod
    def learn(cls, labels, weighting):
        return cls(), np.ones(len(labels), dtype=np.float32)

    def encode(self, labels):
        return labels.astype(np.float32)

    def link(self, raw):
        return raw

    contrasts = link

    def log_prob(self, outputs, targets):
        return torch.distributions.Normal(outputs[..., 0], NOISE).log_prob(targets)

    def predictive(self, outputs):
        return torch.cat([outputs, outputs**2 + NOISE**2], dim=-1)

    def uncertainty(self, predictive):
        return predictive[..., 1] - predictive[..., 0] ** 2

    def log_score(self, predictive, targets):
        spread = self.uncertainty(predictive).sqrt()
        return torch.distributions.Normal(predictive[..., 0], spread).log_prob(targets)

    def rescale(self, outputs, scale):
        return scale * outputs

    def separation(self, x, targets):
        return (targets @ x).astype(np.float64) ** 2

    def regressands(self, targets):
        return targets[:, None].copy()

    def strata(self, targets):
        return (targets > 0).astype(np.int64)


def test_the_pipeline_fits_a_number(caplog):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 30))
    y = x[:, 4] + NOISE * rng.normal(size=100)
    changes = {"projection.families": ["ridge"], "trainer.max_epochs": 40, "weighting.folds": 2}
    settings = method_settings("guided", changes | {"averaging.refit_members": 2})
    model = fit_ensemble(Problem(Dataset(x[:70], y[:70]), settings, likelihood=KnownNoise))
    prediction = model.predict(x[70:])
    assert np.corrcoef(prediction.probabilities[:, 0], x[70:, 4])[0, 1] > 0.95
    assert np.allclose(prediction.aleatoric, NOISE**2)
    assert model.findings.signal_found
    assert model.findings.importances.argmax() == 4
    assert "another likelihood" in caplog.text
