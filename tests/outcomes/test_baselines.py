"""The baselines' shortcuts reach the solutions of the plain algorithms."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from rpvbnn.likelihoods import Categorical
from rpvbnn.likelihoods.base import Targets
from rpvbnn.outcomes.base import Choices
from rpvbnn.outcomes.classes import baselines as logistic
from rpvbnn.outcomes.survival import baselines as survival
from rpvbnn.outcomes.survival.outcome import SurvivalTimes
from tests.tables import blobs, driven_by_one_feature


@pytest.mark.parametrize("c", [0.1, 3])
def test_the_working_set_reaches_the_lasso_optimum(c, monkeypatch):
    monkeypatch.setattr(logistic, "_WORKING_SET", 2)
    data = blobs(60, 400, gap=1)
    x, y = data.features, data.labels
    predicted = logistic.WideLasso(c).fit(x, y, np.ones(60)).predict_proba(x)[:, 1]
    # At the optimum, the steepest slope of the loss along any feature equals the penalty's.
    assert c * np.abs((predicted - y) @ x).max() == pytest.approx(1, abs=0.1)


def test_ridge_in_the_span_of_the_rows_is_ridge(monkeypatch):
    data, new = blobs(30, 200, classes=3), blobs(20, 200, seed=1, classes=3).features
    monkeypatch.setattr(
        logistic, "_RIDGE_CS", np.array([0.005 * np.linalg.norm(data.features) ** 2])
    )
    targets = Targets(
        Categorical.numbered(3),
        data.labels,
        np.ones(30, np.float32),
        data.folds(5, 0),
        np.arange(30),
    )
    expected = LogisticRegression(C=0.05, tol=1e-8).fit(data.features, data.labels)
    predicted = logistic.ridge(data.features, targets, 0)(new)
    np.testing.assert_allclose(predicted, expected.predict_proba(new), atol=2e-3)


def test_ridge_cox_on_the_encoded_clock_is_ridge_cox_on_the_times(monkeypatch):
    peers = pytest.importorskip("sksurv.linear_model")
    data = driven_by_one_feature("survival", 40, 0)
    x = np.c_[data.features, np.random.default_rng(1).normal(size=(40, 60))]
    x -= x.mean(0)
    monkeypatch.setattr(survival, "_RIDGE_PENALTIES", np.array([20 / np.linalg.norm(x) ** 2]))
    likelihood = SurvivalTimes.learn(data.labels, Choices()).likelihood
    weights = np.ones(40, np.float32)
    coded = likelihood.encode(data.labels)
    targets = Targets(likelihood, coded, weights, data.folds(3, 0), np.arange(40))
    expected = peers.CoxPHSurvivalAnalysis(alpha=20).fit(x, data.labels).predict(x)
    np.testing.assert_allclose(survival.ridge(x, targets, 0)(x), expected, atol=0.02)
