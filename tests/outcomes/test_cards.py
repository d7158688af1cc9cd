"""What the outcomes' cards show in a report."""

from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import CensoredData, binomtest, ecdf
from sklearn.metrics import confusion_matrix, roc_auc_score

from rpvbnn.display.plots import to_file
from rpvbnn.likelihoods import Categorical
from rpvbnn.outcomes.base import Choices, Request, Scored
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.outcomes.survival.censoring import kaplan_meier
from rpvbnn.outcomes.survival.outcome import records


def class_cards(probabilities, labels):
    outcome = Classes(Categorical.numbered(probabilities.shape[1]))
    return outcome.cards(Scored.of(outcome, probabilities, labels), None, Request())


def points(calibration):
    return next(
        line for line in calibration.plot.axes[0].lines if line.get_marker() == "o"
    ).get_data()


def test_tables_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([1, 1, 1], 90), rng.integers(3, size=90)
    roc, *_, confusion = class_cards(probabilities, labels)
    aucs = roc_auc_score(labels, probabilities, multi_class="ovr", average=None)
    assert [row[1][:5] for row in roc.grid.rows] == [f"{auc:.3f}" for auc in aucs]
    for line, auc in zip(roc.plot.axes[0].lines[1:], aucs, strict=True):
        assert -np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(auc)
    counts = [[int(cell.text) for cell in row[1:]] for row in confusion.grid.rows]
    assert counts == confusion_matrix(labels, probabilities.argmax(1)).tolist()


def test_the_roc_curve_of_batches_is_the_mean_of_their_own():
    rng, batches = np.random.default_rng(0), np.repeat([0, 1], 100)
    labels = 1 * (rng.random(200) < 0.3 + 0.4 * batches)
    p = 1 / (1 + np.exp(5 * batches - labels - rng.normal(size=200)))
    outcome = Classes(Categorical.numbered(2))
    scored = Scored.of(outcome, np.c_[1 - p, p], labels).within(batches)
    roc, auc = outcome.cards(scored, None, Request())[0], scored.scores()["auc"]
    line = roc.plot.axes[0].lines[1]
    assert -np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(auc, abs=0.01)
    assert auc > 0.7 > 0.5 > roc_auc_score(labels, p)


def test_rows_of_one_unknown_class():
    roc, *_, confusion = class_cards(np.full((2, 2), 0.5), np.full(2, 9))
    assert roc.plot is None
    assert "Wrong: 2 of 2" in confusion.sentence


def test_calibrated_probabilities_lie_on_the_diagonal():
    rng = np.random.default_rng(0)
    p = rng.random(20_000)
    labels = (rng.random(len(p)) < p).astype(int)
    confidence, accuracy = points(class_cards(np.c_[1 - p, p], labels)[1])
    np.testing.assert_allclose(confidence, np.arange(0.05, 1, 0.1), atol=0.01)
    np.testing.assert_allclose(accuracy, confidence, atol=0.025)


def test_a_batchs_offset_gives_the_calibration_plot_no_slope():
    rng, batches = np.random.default_rng(0), np.repeat([0, 1], 2000)
    labels = 1 * (rng.random(4000) < 0.2 + 0.6 * batches)
    p = 0.2 + 0.6 * batches + rng.uniform(-0.15, 0.15, 4000)
    outcome = Classes(Categorical.numbered(2))
    scored = Scored.of(outcome, np.c_[1 - p, p], labels).within(batches)
    np.testing.assert_allclose(points(outcome.cards(scored, None, Request())[1])[1], 0.5, atol=0.06)


def test_the_roc_band_is_as_wide_as_a_shares_interval():
    p, labels = (
        np.r_[np.linspace(0.3, 0.5, 400), [0.1] * 30, [0.9] * 70],
        np.repeat([0, 1], [400, 100]),
    )
    x, y = (
        class_cards(np.c_[1 - p, p], labels)[0]
        .plot.axes[0]
        .collections[0]
        .get_paths()[0]
        .vertices.T
    )
    expected = binomtest(70, 100).proportion_ci(method="wilson")
    assert sorted(y[x == 0.5]) == pytest.approx(expected, abs=0.02)


def test_long_names_stay_whole():
    name = "k__Bacteria|p__Firmicutes|c__Clostridia|o__Clostridiales|s__Peptostreptococcus_stomatis"
    outcome = Classes.learn(np.array(["control", name]), Choices())
    p = np.linspace(0.1, 0.9, 20)
    scored = Scored.of(outcome, np.c_[1 - p, p], np.tile(outcome.classes, 10))
    plot = ElementTree.fromstring(to_file(outcome.cards(scored, None, Request())[0].plot, "svg"))
    assert name in "".join("".join(plot.itertext()).split())


def test_kaplan_meier_agrees_with_scipy():
    rng = np.random.default_rng(0)
    time, event = rng.integers(0, 15, 80), rng.random(80) < 0.6
    times, shares = kaplan_meier(records(event, time))
    expected = ecdf(CensoredData.right_censored(time, ~event)).sf
    np.testing.assert_allclose(shares[1:], expected.evaluate(times[1:]), atol=1e-12)
