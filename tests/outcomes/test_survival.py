"""Against scikit-survival, on times with many ties."""

import numpy as np
import pytest
import torch

from rpvbnn.outcomes.base import Choices
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, concordance, records

RNG = np.random.default_rng(0)
RISK = RNG.normal(size=80).round(1)
TIME = np.ceil(5 * RNG.exponential(np.exp(-RISK)))
EVENT = RNG.random(80) < 0.7
LABELS, PREDICTIVE = records(EVENT, TIME), np.c_[RISK, RISK**2]
OUTCOME = SurvivalTimes.learn(LABELS, Choices())
LIKELIHOOD = OUTCOME.likelihood


def test_concordance():
    metrics = pytest.importorskip("sksurv.metrics")
    assert len(set(TIME)) < 30
    assert concordance(RISK, LABELS) == pytest.approx(
        metrics.concordance_index_censored(EVENT, TIME, RISK)[0]
    )


def test_the_partial_likelihood_is_breslows():
    coxph = pytest.importorskip("sksurv.linear_model.coxph")
    wanted = coxph.CoxPHOptimizer(
        RISK[:, None], EVENT, TIME, np.zeros(1), "breslow"
    ).nlog_likelihood(np.ones(1))
    targets = torch.tensor(LIKELIHOOD.encode(LABELS))
    got = -LIKELIHOOD.log_score(torch.tensor(PREDICTIVE), targets).mean()
    assert float(got) == pytest.approx(wanted)
    assert OUTCOME.summary(PREDICTIVE, LABELS)["log_loss"] == pytest.approx(wanted)


def test_the_clock_is_nelson_aalens():
    times, hazard = pytest.importorskip("sksurv.nonparametric").nelson_aalen_estimator(EVENT, TIME)
    wanted = hazard[np.searchsorted(times, TIME)]
    np.testing.assert_allclose(LIKELIHOOD.encode(LABELS)[:, 1], wanted, rtol=1e-6)


def test_at_no_risk_the_training_terms_have_the_slopes_of_the_partial_likelihood():
    targets, risk = torch.tensor(LIKELIHOOD.encode(LABELS)), torch.zeros(80, 1, requires_grad=True)
    ours, coxs = (
        torch.autograd.grad(terms(risk, targets).sum(), risk)[0]
        for terms in (LIKELIHOOD.log_prob, LIKELIHOOD.log_score)
    )
    np.testing.assert_allclose(ours, coxs, atol=1e-5)


def test_curves_are_breslows_and_end_with_the_follow_up():
    coxph = pytest.importorskip("sksurv.linear_model.coxph")
    curves = coxph.BreslowEstimator().fit(RISK, EVENT, TIME).get_survival_function(RISK[:3])
    times = np.array([1, 2.5, 7, TIME.max()])
    got = LIKELIHOOD.calibrated(PREDICTIVE, LABELS).survival(RISK[:3], [*times, TIME.max() + 1])
    np.testing.assert_allclose(got[:, :-1], [curve(times) for curve in curves])
    assert np.isnan(got[:, -1]).all()
