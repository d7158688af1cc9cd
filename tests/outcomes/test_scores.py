from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics

from rpvbnn.data.dataset import Dataset
from rpvbnn.likelihoods import Categorical, Gaussian
from rpvbnn.outcomes.base import Choices, Scored
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.outcomes.numbers.outcome import Numbers
from rpvbnn.outcomes.scores import differences, score_intervals
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, records
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings


def scored(outcome, predictive, labels, groups=None, **more):
    rows = np.arange(len(labels))
    groups = rows if groups is None else groups
    return Scored(outcome, predictive, labels, rows, groups, "test rows", **more)


scores = Scored.scores


def two_classes(p, labels, groups=None, positive=None, **more):
    outcome = Classes(Categorical.numbered(2), positive=positive)
    return scored(outcome, np.c_[1 - p, p], labels, groups, **more)


def simulated(task, rng, subjects, repeats=1, prevalence=0.5, strength=1.5, blur=0.0):
    """A subject's rows share an outcome and most of their error. `blur` makes a worse model."""
    groups = np.repeat(np.arange(subjects), repeats)
    own, noise = rng.normal(size=(2, subjects))[:, groups]
    sick = (rng.random(subjects) < prevalence)[groups]
    wait, end = rng.exponential(size=(2, subjects))[:, groups]
    error, extra = rng.normal(size=(2, len(groups)))
    x = own + 0.3 * error + blur * extra
    if task == "classification":
        logits = strength * (x + strength * (sick - 0.5)) + np.log(prevalence / (1 - prevalence))
        return two_classes(expit(logits), sick.astype(int), groups)
    if task == "regression":
        return scored(Numbers(Gaussian()), np.c_[x, x**2], own + noise * 0.8, groups)
    time = wait / np.exp(own)
    labels = records(time < 2 * end, np.minimum(time, 2 * end))
    return scored(SurvivalTimes.learn(labels, Choices()), np.c_[x, x**2], labels, groups)


def coverage(task, tries, subjects, **design):
    """How often each interval holds the score of a very large sample."""
    rng, many = np.random.default_rng(0), 6000 if task == "survival" else 100_000
    truth = pd.Series(scores(simulated(task, rng, many, **design | {"repeats": 1})))
    tables = [score_intervals(simulated(task, rng, subjects, **design)) for _ in range(tries)]
    held = [(t.low <= truth[t.index]) & (truth[t.index] <= t.high) for t in tables]
    return pd.DataFrame(held, dtype=float).mean()


@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_agree_with_scikit_learn(positive):
    rng = np.random.default_rng(0)
    p = rng.integers(1, 20, 200) / 20.5  # with ties
    labels = (rng.random(200) < p).astype(int)
    truth, own = labels == positive, p if positive else 1 - p
    called = own > 0.3
    calls = np.where(called, positive, 1 - positive)
    assert scores(two_classes(p, labels, positive=positive, calls=calls)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, called),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, called),
            "auc": metrics.roc_auc_score(truth, own),
            "sensitivity": metrics.recall_score(truth, called),
            "specificity": metrics.recall_score(~truth, ~called),
            "ppv": metrics.precision_score(truth, called),
            "npv": metrics.precision_score(~truth, ~called),
            "average_precision": metrics.average_precision_score(truth, own),
            "brier": metrics.brier_score_loss(truth, own),
            "log_loss": metrics.log_loss(truth, own),
        }
    )


def test_more_classes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=90)
    p = softmax(np.eye(3)[labels] + rng.normal(size=(90, 3)), axis=1)
    assert scores(scored(Classes(Categorical.numbered(3)), p, labels)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, p.argmax(1)),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, p.argmax(1)),
            "auc": metrics.roc_auc_score(labels, p, multi_class="ovr"),
            "brier": sum(metrics.brier_score_loss(labels == c, p[:, c]) for c in range(3)),
            "log_loss": metrics.log_loss(labels, p),
        }
    )


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize(
    ("classes", "present", "positive"),
    [
        ("ab", "ab", None),
        ("ab", "ab", 0),
        ("abcd", "abcd", None),
        ("abcd", "abcd", 2),
        ("abcd", "abd", None),  # these rows lack a class
        ("abc", "abcz", None),  # the model lacks a class
    ],
)
def test_the_summary_of_classes_agrees_with_scikit_learn(classes, present, positive):
    rng = np.random.default_rng(0)
    classes = np.array(list(classes))
    labels = rng.choice(list(present), 150)
    truth = labels[:, None] == classes
    p = softmax((truth + rng.normal(size=truth.shape)).round(), axis=1)  # with ties
    outcome = replace(Classes.learn(classes, Choices()), positive=positive)
    predicted = classes[p.argmax(1)]
    seen = truth.any(0)
    known = truth.any(1)
    # A label that the model lacks counts as having the least probability, of one in a million.
    loss = metrics.log_loss(labels[known], p[known], labels=classes, normalize=False)
    found = outcome.summary(p, labels) | outcome.calibration(p, labels)
    del found["ece"]  # which scikit-learn lacks
    # Each class against the rest, and the unknown one too. Of two classes, only one is counted.
    columns = zip(np.c_[truth, ~known].T, np.c_[p, np.zeros(len(p))].T, strict=True)
    brier = sum(metrics.brier_score_loss(*column, pos_label=True) for column in columns)
    assert found == pytest.approx(
        {
            "brier": brier / 2 if len(classes) == 2 else brier,
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "auc": metrics.roc_auc_score(truth[:, seen], p[:, seen], average="macro"),
            "log_loss": (loss + np.log(1e6) * (~known).sum()) / len(labels),
        }
    )


def test_rows_of_one_class_have_no_score_that_needs_two():
    summary = Classes(Categorical.numbered(2)).summary(np.tile([0.2, 0.8], (5, 1)), np.ones(5, int))
    assert (summary["auc"], summary["balanced_accuracy"]) == (None, None)
    table = score_intervals(two_classes(np.array([0.8, 0.9, 0.3, 0.7]), np.ones(4, int)))
    assert table.estimate.sensitivity == 0.75
    assert not {"ppv", "npv", "specificity"} & set(table.index)


@pytest.mark.parametrize(
    ("classes", "positive"),
    [(["cancer", "Healthy"], 0), (["control", "treated"], 1), (["a", "b"], 1), ([0, 1, 2], None)],
)
def test_a_control_is_not_the_positive_class(classes, positive):
    likelihood = replace(Categorical.numbered(len(classes)), classes=np.array(classes))
    assert Classes(likelihood).target == positive


def test_a_perfect_score_of_few_samples_has_a_wide_interval():
    labels = np.arange(12) % 2
    table = score_intervals(two_classes(0.1 + 0.8 * labels, labels))
    exact = binomtest(6, 6).proportion_ci(method="exact").low
    assert table.loc["sensitivity"].tolist() == pytest.approx([1, exact, 1], abs=0.05)
    assert table.low["auc"] < 0.7


def test_copies_of_a_subject_do_not_narrow_an_interval():
    once = simulated("classification", np.random.default_rng(0), 40)
    thrice = replace(once.take(np.repeat(np.arange(40), 3)), samples=np.arange(120))
    pd.testing.assert_frame_equal(score_intervals(thrice), score_intervals(once), atol=0.01)
    unnamed = score_intervals(replace(thrice, groups=np.arange(120)))
    assert unnamed.low["accuracy"] > score_intervals(once).low["accuracy"] + 0.03


def test_what_the_rows_do_not_define_is_left_out():
    table = score_intervals(two_classes(np.full(5, 0.8), np.ones(5, int)))
    assert not {"auc", "specificity", "npv", "average_precision"} & set(table.index)
    assert table.estimate["sensitivity"] == 1
    lone = score_intervals(two_classes(np.array([0.2, 0.9]), np.arange(2), np.zeros(2, int)))
    assert lone[["low", "high"]].isna().all(axis=None)


def test_a_difference_is_paired():
    ours, theirs = (
        simulated("classification", np.random.default_rng(1), 300, blur=blur) for blur in (0, 0.6)
    )
    gap, own = differences(ours, theirs).loc["auc"], score_intervals(ours).loc["auc"]
    assert gap.estimate == pytest.approx(own.estimate - scores(theirs)["auc"])
    assert 0 < gap.low < gap.high < gap.low + 0.8 * (own.high - own.low)
    assert (differences(ours, ours) == 0).all(axis=None)


def test_the_intervals_of_grouped_rows_cover():
    assert coverage("classification", 100, 30, repeats=3).mean() >= 0.92


@pytest.mark.slow
def test_a_fits_held_out_intervals_cover_its_score_on_new_samples():
    def sample(rng, subjects, repeats):
        groups, sick = np.repeat(np.arange(subjects), repeats), rng.integers(2, size=subjects)
        x = rng.normal(size=(subjects, 50)) + 0.8 * np.outer(sick, np.arange(50) < 5)
        return Dataset(x[groups] + 0.4 * rng.normal(size=(len(groups), 50)), sick[groups], groups)

    small = {"projection.families": ["supervised", "linear"], "averaging.refit_members": 4}
    small |= {"preprocess.views": ["raw"], "trainer.max_epochs": 60}
    held = []
    for seed in range(100, 200):
        rng, settings = np.random.default_rng(seed), method_settings("guided", small)
        model = fit_in_memory(prepare(sample(rng, 80, repeats=1 + 2 * (seed % 2)), settings))
        new, table = sample(rng, 2000, 1), score_intervals(Scored.held_out(model.outcome))
        predictive = model.predict(new.features).predictive
        truth = pd.Series(scores(scored(model.outcome, predictive, new.labels)))
        held.append((table.low <= truth) & (truth <= table.high))
    found = pd.DataFrame(held)
    print(f"\n{found.mean().round(2).to_dict()}; with groups {found[1::2].mean(axis=None):.3f}")
    assert min(found[::2].mean(axis=None), found[1::2].mean(axis=None)) >= 0.92
    assert found.mean().min() >= 0.9


DESIGNS = {
    "60 rows": ("classification", 60, {}),
    "30 subjects x 3": ("classification", 30, {"repeats": 3}),
    "rare class": ("classification", 200, {"prevalence": 0.07}),
    "AUC of 0.97": ("classification", 60, {"strength": 2.8}),
    "numbers": ("regression", 60, {}),
    "numbers, 30 x 3": ("regression", 30, {"repeats": 3}),
    "survival": ("survival", 60, {}),
    "survival, 30 x 3": ("survival", 30, {"repeats": 3}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_every_interval_covers(name):
    task, subjects, design = DESIGNS[name]
    found = coverage(task, 400, subjects, **design)
    print(f"\n{name}: {found.round(3).to_dict()}")
    assert found.min() >= 0.9
    assert found.mean() <= 0.99


def test_the_calibration_error_weighs_each_bin_of_confidence_by_its_rows():
    labels = np.array([0, 1, 2, 0, 1, 2, 0, 1, 2, 0])
    p = np.array([[0.9, 0.05, 0.05]] * 4 + [[0.2, 0.55, 0.25]] * 2 + [[0.4, 0.3, 0.3]] * 4)
    found = Classes.learn(labels, Choices()).calibration(p, labels)
    assert found["ece"] == pytest.approx(0.4 * (0.9 - 0.5) + 0.2 * (0.55 - 0.5) + 0.4 * (0.5 - 0.4))
