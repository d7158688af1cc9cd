import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from rpvbnn.data.dataset import Dataset
from rpvbnn.ensemble.targets import Targets
from rpvbnn.errors import InputError
from rpvbnn.evaluation import logistic
from rpvbnn.evaluation.baselines import BASELINES
from rpvbnn.evaluation.comparison import compare
from rpvbnn.evaluation.contenders import run_contender
from rpvbnn.likelihoods import Categorical
from rpvbnn.methods import method_settings
from rpvbnn.settings import Settings


def blobs(rows, features, seed=0, classes=2, gap=5):
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    x = rng.normal(size=(rows, features))
    x[np.arange(rows), labels] += gap
    return Dataset(x, labels)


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
        Categorical.numbered(3), data.labels, np.ones(30, np.float32), data.folds(5, 0)
    )
    expected = LogisticRegression(C=0.05, tol=1e-8).fit(data.features, data.labels)
    predicted = logistic.ridge(data.features, targets, 0)(new)
    np.testing.assert_allclose(predicted, expected.predict_proba(new), atol=2e-3)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_tuning_recovers_true_probabilities_and_shrinks_noise(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 5))
    truth = expit(2 * x[:, 0] - x[:, 1])
    data, rows = Dataset(x, rng.random(1200) < truth), np.arange(1200)
    trial = run_contender(name, data.take(rows[:1000]), data.take(rows[1000:]))
    assert np.abs(trial.probabilities[:, 1] - truth[1000:]).mean() < 0.04
    noise = run_contender(name, blobs(80, 300, gap=0), blobs(200, 300, seed=1, gap=0))
    assert noise.scores["log_loss"] < 0.75


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("features", [6, 60])
def test_baselines_cope_with_text_gaps_and_a_lone_class(name, features):
    def messy(data):
        frame = pd.DataFrame(data.features).add_prefix("g")
        frame = frame.assign(g5=frame.g5.mask(frame.g5 > 1), sex=["F", "F", "M", "M"] * 10)
        return Dataset(frame, np.array(["b", "c"])[data.labels])

    train, test = messy(blobs(40, features)), messy(blobs(40, features, seed=1))
    train.labels[0] = "a"
    trial = run_contender(name, train, test, score_train=True, alpha=0.1)
    assert list(trial.classes) == ["a", "b", "c"]
    np.testing.assert_allclose(trial.probabilities.sum(1), 1, atol=1e-6)
    assert min(trial.scores["accuracy"], trial.scores["train_accuracy"]) > 0.8
    assert "coverage" not in trial.scores


@pytest.mark.parametrize("name", ["ridge", "lasso", "boosting", "vbnn"])
def test_other_test_rows_change_no_prediction(name, capfd):
    train, test = blobs(40, 8), blobs(10, 8, seed=1)
    wild = Dataset(np.vstack([test.features[:2], 1e3 * test.features[2:]]), 1 - test.labels)
    settings = method_settings("vbnn", {"trainer.max_epochs": 20})
    first, second = (run_contender(name, train, rows, settings) for rows in (test, wild))
    np.testing.assert_allclose(first.probabilities[:2], second.probabilities[:2])
    assert capfd.readouterr() == ("", "")


def test_class_weights_reach_the_baselines():
    train, test = blobs(100, 3, gap=0.5), blobs(100, 3, seed=1, gap=0.5)
    trial = run_contender("ridge", train, test, class_weight={0: 1, 1: 50})
    assert trial.probabilities.argmax(1).mean() > 0.9


def test_sets_that_hold_every_class_always_cover():
    changes = {"projection.families": ["principal"], "weighting.folds": 2, "trainer.max_epochs": 5}
    train, test = blobs(30, 4, classes=3), blobs(9, 4, seed=1, classes=3)
    trial = run_contender("guided", train, test, method_settings("guided", changes), alpha=0.001)
    assert (trial.scores["coverage"], trial.scores["set_size"]) == (1, 3)


def test_unknown_contender():
    with pytest.raises(InputError, match="one of guided"):
        run_contender("svm", blobs(10, 2), blobs(10, 2))


def test_a_comparison_pools_the_rows_that_it_scored():
    plain = blobs(60, 4, gap=2)
    data = Dataset(plain.features, plain.labels, groups=np.arange(60) % 20)
    comparison = compare(data, {"ridge": Settings()}, splits=3, test_size=0.3, seed=0)
    parts = comparison.rows.reshape(3, 18)
    assert len({tuple(part) for part in parts}) == 3
    assert all(len(set(data.groups[part])) == 6 for part in parts)
    right = (comparison.probabilities.argmax(1) == data.labels[comparison.rows]).reshape(3, 18)
    accuracy = comparison.summary()["ridge"]["accuracy"]
    assert accuracy == pytest.approx({"mean": right.mean(), "sd": right.mean(1).std(ddof=1)})
    assert comparison.signal_found


def test_noise_is_no_signal():
    noise = blobs(60, 20, gap=0)
    assert not compare(noise, {"lasso": Settings()}, splits=3, test_size=0.3, seed=0).signal_found
