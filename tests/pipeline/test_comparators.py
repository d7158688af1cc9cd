"""The lasso and the fit on the covariates that a model keeps."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import roc_auc_score

from rpvbnn import RPVBNNRegressor
from rpvbnn.data.dataset import Dataset
from rpvbnn.model.storage import load_model, save_model
from rpvbnn.outcomes.survival.outcome import records
from rpvbnn.pipeline.comparators import LinearFit, with_comparators
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings
from rpvbnn.report.compared import Compared

PENALTY = 0.04
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 150)).astype(np.float32)
SIGNAL = X[:, :3].sum(1) + RNG.normal(size=90)


def solved(labels, task="classification", covariates=0):
    problem = prepare(Dataset(X, labels, task=task), method_settings("paper"))
    given = problem.outcome, problem.targets, X[:, covariates:], X[:, :covariates]
    fit = LinearFit.start(*given, np.arange(90))
    fit.solve(PENALTY)
    return fit


@pytest.mark.filterwarnings("ignore:.*penalty")
@pytest.mark.parametrize("classes", [2, 3])
def test_the_logistic_lasso_is_scikit_learns(classes):
    labels = pd.qcut(SIGNAL, classes, labels=False)
    exact = LogisticRegression(C=1 / (90 * PENALTY), solver="saga", l1_ratio=1, tol=1e-5)
    if exact.get_params().get("penalty") == "l2":
        exact.set_params(penalty="elasticnet")
    exact.set_params(max_iter=5000, random_state=0).fit(X, labels)
    fit = solved(labels)
    np.testing.assert_allclose(fit.predictive(fit.outputs), exact.predict_proba(X), atol=0.005)


def test_the_lasso_of_a_number_is_scikit_learns():
    fit = solved(SIGNAL, "regression")
    exact = Lasso(PENALTY, tol=1e-7).fit(X, fit.targets.labels)
    np.testing.assert_allclose(fit.slopes[:, 0], exact.coef_, atol=0.002)


def test_the_cox_lasso_is_scikit_survivals_and_spares_the_covariates():
    linear_model = pytest.importorskip("sksurv.linear_model")
    rng = np.random.default_rng(1)
    labels = records(rng.random(90) < 0.7, rng.exponential(np.exp(-SIGNAL / 2)))
    factors = np.r_[0, np.ones(149)]  # which it rescales to a mean of 1
    exact = linear_model.CoxnetSurvivalAnalysis(
        alphas=[PENALTY * factors.mean()], l1_ratio=1, penalty_factor=factors, tol=1e-10
    ).fit(X.astype(float), labels)
    fit = solved(labels, "survival", covariates=1)
    np.testing.assert_allclose(np.r_[fit.free[1], fit.slopes[:, 0]], exact.coef_[:, 0], atol=0.01)


def study(seed, rows=80):
    """A count and a stage tell a case. There are gaps, and a third of the rows lack a block."""
    rng, case = np.random.default_rng(seed), np.arange(rows) % 2
    counts = pd.DataFrame(rng.lognormal(3, 1.5, (rows, 25))).add_prefix("c")
    counts["c3"] *= np.exp(3 * case)
    other = pd.DataFrame(rng.normal(size=(rows, 4))).add_prefix("o")
    other["stage"] = np.where(rng.random(rows) < 0.2 + 0.6 * case, "late", "early")
    other.iloc[::3] = np.nan
    frame = counts.mask(rng.random(counts.shape) < 0.05).join(other)
    frame["age"] = rng.normal(60 + 5 * case, 10)
    return Dataset(frame, case, blocks={"counts": list(counts), "other": list(other)})


def fitted(data, method="vbnn", **changes):
    problem = prepare(data, method_settings(method, {"trainer.max_epochs": 1, **changes}))
    return with_comparators(fit_in_memory(problem), problem)


def compared(model, features):
    rows = model.rows(features)
    return {k: p.predictive for k, p in Compared.of(model, rows, rows).predictions.items()}


def test_comparators_take_gaps_text_and_absent_blocks_and_are_saved(tmp_path):
    model, new = fitted(study(0), **{"preprocess.covariates": ["age"]}), study(1, 400)
    save_model(model, tmp_path)
    loaded = load_model(tmp_path)[0]
    assert loaded.training == model.training
    assert list(loaded.training.table) == list(model.training.table)
    found = compared(loaded, new.features)
    for name, predictive in compared(model, new.features).items():
        np.testing.assert_array_equal(found[name], predictive)
    assert roc_auc_score(new.labels, found["lasso"][:, 1]) > 0.88
    without = compared(loaded, new.features.drop(columns=new.blocks["other"]))["lasso"]
    np.testing.assert_allclose(without[::3], found["lasso"][::3])
    train = study(0)
    by_age = LogisticRegression(C=1e9).fit(train.features[["age"]], train.labels)
    expected = by_age.predict_proba(new.features[["age"]])
    np.testing.assert_allclose(found["covariates"], expected, atol=0.005)


@pytest.mark.parametrize("x", [np.ones((40, 3)), scipy.sparse.csr_array(X[:40] * (X[:40] > 1))])
def test_the_lasso_of_noise_stays_near_a_guess(x):
    model = fitted(Dataset(x, np.arange(40) % 4 == 0))
    assert np.abs(compared(model, x)["lasso"][:, 1] - 0.25).mean() < 0.1


def test_an_estimators_model_keeps_its_comparators(tmp_path):
    least = {"projection.families": ["linear"], "averaging.refit_members": 1}
    model = RPVBNNRegressor(max_epochs=1, covariates=[0], settings=least, random_state=0)
    model.fit(X, SIGNAL).save(tmp_path / "model")
    kept = load_model(tmp_path / "model")[0].comparators
    assert set(kept) == {"lasso", "covariates"}
    assert np.corrcoef(kept["lasso"].predictive(X)[:, 0], SIGNAL)[0, 1] > 0.8
