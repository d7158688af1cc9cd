from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from rpvbnn.data.dataset import Dataset
from rpvbnn.errors import InputError
from rpvbnn.evaluation.contenders import run_contender
from rpvbnn.outcomes import OUTCOMES
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.presets import method_settings
from tests.tables import blobs, driven_by_one_feature

# `evaluate` would print a library's warning of a future change, which its user cannot act on.
pytestmark = pytest.mark.filterwarnings("error::FutureWarning")


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_tuning_recovers_true_probabilities_and_shrinks_noise(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 5))
    truth = expit(2 * x[:, 0] - x[:, 1])
    data, rows = Dataset(x, rng.random(1200) < truth), np.arange(1200)
    trial = run_contender(name, data.take(rows[:1000]), data.take(rows[1000:]))
    assert np.abs(trial.prediction.predictive[:, 1] - truth[1000:]).mean() < 0.04
    noise = run_contender(name, blobs(80, 300, gap=0), blobs(200, 300, seed=1, gap=0))
    assert noise.scores["log_loss"] < 0.75


@pytest.mark.parametrize("name", Classes.baselines())
@pytest.mark.parametrize("features", [6, 60])
@pytest.mark.sampled
def test_baselines_cope_with_text_gaps_and_a_lone_class(name, features):
    def messy(data):
        frame = pd.DataFrame(data.features).add_prefix("g")
        frame = frame.assign(g5=frame.g5.mask(frame.g5 > 1), sex=["F", "F", "M", "M"] * 10)
        return Dataset(frame, np.array(["b", "c"])[data.labels])

    train, test = messy(blobs(40, features)), messy(blobs(40, features, seed=1))
    train.labels[0] = "a"
    trial = run_contender(name, train, test)
    assert list(trial.prediction.outcome.classes) == ["a", "b", "c"]
    np.testing.assert_allclose(trial.prediction.predictive.sum(1), 1, atol=1e-6)
    assert trial.scores["accuracy"] > 0.8


@pytest.mark.parametrize("name", ["ridge", "lasso", "boosting", "vbnn"])
def test_other_test_rows_change_no_prediction(name, capfd):
    train, test = blobs(40, 8), blobs(10, 8, seed=1)
    outliers = Dataset(np.vstack([test.features[:2], 1e3 * test.features[2:]]), 1 - test.labels)
    settings = method_settings("vbnn", {"trainer.max_epochs": 20})
    first, second = (run_contender(name, train, rows, settings) for rows in (test, outliers))
    np.testing.assert_allclose(first.prediction.predictive[:2], second.prediction.predictive[:2])
    assert capfd.readouterr() == ("", "")


def test_class_weights_reach_the_baselines():
    train, test = blobs(100, 3, gap=0.5), blobs(100, 3, seed=1, gap=0.5)
    trial = run_contender("ridge", train, test, class_weight={0: 1, 1: 50})
    assert trial.prediction.predictive.argmax(1).mean() > 0.9


def test_unknown_contender():
    with pytest.raises(
        InputError, match="one of boosting, deep_ensemble, evidence, forest, guided"
    ):
        run_contender("svm", blobs(10, 2), blobs(10, 2))


@pytest.mark.parametrize(
    ("task", "name"),
    [(task, n) for task in ("regression", "survival") for n in OUTCOMES[task].baselines()],
)
def test_the_peers_for_numbers_and_survival_find_a_plain_effect(task, name):
    if task == "survival":
        pytest.importorskip("sksurv")
    trial = run_contender(name, *(driven_by_one_feature(task, 60, seed) for seed in (0, 1)))
    assert trial.scores[trial.prediction.outcome.headline] > (0.5 if name == "forest" else 0.8)
    assert trial.scores.get("rmse", 2) > 1.5  # in the outcome's own units


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("rpvbnn.outcomes.survival.outcome.find_spec", lambda name: None)
    data = driven_by_one_feature("survival", 20, 0)
    with pytest.raises(InputError, match=r"\[survival\]"):
        run_contender("ridge", data, data)


def test_counts_are_logged_for_a_baseline():
    def counts(seed):
        data = blobs(60, 30, seed, gap=2)
        depth = np.random.default_rng(seed).lognormal(0, 3, (60, 1))
        return replace(data, features=np.exp(data.features) * depth)

    assert run_contender("ridge", counts(0), counts(1)).scores["auc"] > 0.9


def test_a_baseline_is_not_tuned_to_recognise_a_patient():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    x = rng.normal(size=(30, 20))[patients] + 0.3 * rng.normal(size=(90, 20))
    train = Dataset(x, rng.normal(size=30)[patients], patients, task="regression")
    test = Dataset(rng.normal(size=(200, 20)), rng.normal(size=200), task="regression")
    honest, fooled = (
        run_contender("ridge", rows, test).scores["r2"]
        for rows in (train, replace(train, groups=np.arange(90)))
    )
    assert honest > -0.25 > fooled
