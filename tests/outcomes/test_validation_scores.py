"""Calibration, coverage, net benefit and the scores of survival, each against a library."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Gaussian
from rpvbnn.outcomes.base import HELD_OUT, Choices, HeldOut, Prediction, Request, Scored
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.outcomes.numbers.outcome import Numbers
from rpvbnn.outcomes.scores import share_interval
from rpvbnn.outcomes.survival import censoring, report
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, records
from rpvbnn.report.decision_curve import THRESHOLDS, benefits


def classes(rng, rows=200, shift=0.0):
    """Probabilities whose calibration slope is 0.5, and whose intercept follows `shift`."""
    log_odds = rng.normal(0, 2, rows)
    labels = 1 * (rng.random(rows) < expit(0.5 * log_odds + shift))
    outcome = Classes.learn(labels, Choices())
    return Scored.of(outcome, expit(np.c_[-log_odds, log_odds]), labels)


def numbers(rng, rows=200):
    predicted = rng.normal(0, 2, rows)
    labels = 1 + 0.5 * predicted + rng.normal(size=rows)
    return Scored.of(Numbers(Gaussian()), np.c_[predicted, predicted**2], labels)


def survival(rng, rows=150):
    risks = rng.normal(0, 2, rows)
    time, end = rng.exponential(np.exp(-0.5 * risks)), rng.exponential(2, rows)
    labels = records(time < end, np.minimum(time, end))
    predictive = np.c_[risks, risks**2]
    outcome = SurvivalTimes.learn(labels, Choices())
    outcome = replace(outcome, likelihood=outcome.likelihood.calibrated(predictive, labels))
    return Scored.of(outcome, predictive, labels)


def own(scored):
    return Prediction.of(scored.outcome, scored.predictive)


def line(scored):
    return scored.outcome.calibration_line(scored, own(scored))


def timed(scored, *times):
    return scored.outcome.at_times(scored, own(scored), Request(times=times))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_separation_is_quiet_even_in_the_fit_that_imports_statsmodels():
    code = """
import numpy as np
from rpvbnn.outcomes import base, coefficients
y = np.arange(20) % 2
print(coefficients.slope(base.Scored.of(None, y, y), "Binomial", y, 1.0 * y))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[nan nan nan]\n", "")


def test_the_calibration_of_classes_is_a_logistic_regression(rng):
    scored = classes(rng, shift=0.7)
    found, log_odds = line(scored), logit(scored.predictive[:, 1:])
    slope = LogisticRegression(C=1e9, tol=1e-9).fit(log_odds, scored.labels).coef_.item()
    assert found["slope"][0] == pytest.approx(slope, rel=1e-5)
    for name, columns, offset in (
        ("slope", np.c_[log_odds, np.ones(200)], None),
        ("intercept", np.ones(200), log_odds[:, 0]),
    ):
        fit = GLM(scored.labels, columns, Binomial(), offset).fit()
        np.testing.assert_allclose(found[name], [fit.params[0], *fit.conf_int()[0]], rtol=1e-5)
    assert found["intercept"][1] > 0


def test_the_calibration_of_a_number_is_a_linear_regression(rng):
    scored = numbers(rng)
    found, predicted = line(scored), scored.predictive[:, 0]
    assert found["slope"][0] == pytest.approx(stats.linregress(predicted, scored.labels).slope)
    errors = scored.labels - predicted
    expected = [errors.mean(), *stats.ttest_1samp(errors, 0).confidence_interval()]
    np.testing.assert_allclose(found["intercept"], expected)


def test_the_calibration_of_survival_is_a_cox_and_a_poisson_regression(rng):
    scored = survival(rng)
    labels, likelihood = scored.labels, scored.outcome.likelihood
    fit = PHReg(labels["time"], scored.predictive[:, :1], labels["event"]).fit()
    np.testing.assert_allclose(line(scored)["slope"], [fit.params[0], *fit.conf_int()[0]])
    halved = replace(
        scored.outcome, likelihood=replace(likelihood, baseline=likelihood.baseline / 2)
    )
    reach = stats.norm.ppf(0.975) / np.sqrt(labels["event"].sum())
    expected = np.log(2) + np.array([0, -reach, reach])
    np.testing.assert_allclose(line(replace(scored, outcome=halved))["intercept"], expected, 1e-4)


@pytest.mark.parametrize("make", [classes, numbers, survival])
def test_copies_do_not_narrow_a_slopes_interval_and_folds_widen_it(make, rng):
    once = make(rng)
    width = np.ptp(line(once)["slope"])
    thrice = once.take(np.repeat(np.arange(len(once.labels)), 3))
    assert np.ptp(line(thrice)["slope"]) == pytest.approx(width, rel=0.15)
    assert np.ptp(line(replace(once, kind=HELD_OUT))["slope"]) == pytest.approx(width * 2**0.5)


@pytest.mark.parametrize("make", [classes, numbers, survival])
def test_a_batchs_offset_makes_no_slope(make, rng):
    scored = make(rng, 300)
    batches = 1 * (scored.predictive[:, 0] > np.median(scored.predictive[:, 0]))
    shuffled = scored.predictive.copy()
    for batch in (0, 1):
        shuffled[batches == batch] = rng.permutation(shuffled[batches == batch])
    scored = replace(scored, predictive=shuffled)
    _, low, high = line(scored.within(batches))["slope"]
    assert low < 0 < high
    assert line(scored)["slope"][1] > 0


def test_rows_that_cannot_tell_a_slope_get_none(rng):
    scored = classes(rng, 40)
    separated = replace(scored, labels=1 * (scored.predictive[:, 1] > 0.5))
    constant = replace(scored, predictive=np.full((40, 2), 0.5))
    one_class = replace(scored, labels=np.ones(40, int))
    lived = survival(rng, 40)
    censored = replace(lived, labels=records(np.zeros(40), lived.labels["time"]))
    for rows in separated, constant, one_class, scored.take([0]), censored:
        assert np.isnan(line(rows)["slope"]).all()
    assert np.isnan(line(one_class)["intercept"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("make", [classes, numbers, survival])
def test_the_slopes_interval_covers(make, repeats, rng):
    rows = np.repeat(np.arange(80), repeats)
    _, low, high = np.transpose([line(make(rng, 80).take(rows))["slope"] for _ in range(300)])
    covered = np.mean((low < 0.5) & (high > 0.5))
    print(f"\n{make.__name__} x {repeats}: {covered:.3f}")
    assert 0.91 <= covered <= 0.985


def test_a_shares_interval_is_wilsons(rng):
    found = share_interval(classes(rng, 50), np.arange(50) < 44)
    expected = stats.binomtest(44, 50).proportion_ci(method="wilson")
    np.testing.assert_allclose(found, [0.88, *expected], atol=0.01)


@pytest.mark.parametrize("stored_folds", [True, False])
def test_no_threshold_or_set_is_scored_on_the_rows_that_chose_it(stored_folds, rng):
    """One cohort of three gets higher probabilities, which its own rows must not allow for."""
    cohorts, labels = np.repeat([0, 1, 2], 200), np.arange(600) % 2
    p = expit(rng.normal(2 * labels + 3 * (cohorts == 2)))
    held = HeldOut(np.c_[1 - p, p], labels, np.arange(600), cohorts, True)
    held = replace(held, folds=cohorts if stored_folds else None)
    outcome = replace(Classes.learn(labels, Choices(specificity=0.9)), held_out=held)
    assert np.mean(p[labels == 0] <= outcome.threshold) >= 0.9
    others = [p[(labels == 0) & (cohorts != cohort)] for cohort in range(3)]
    thresholds = np.array([np.sort(own)[180] for own in others])[cohorts]
    expected = np.mean((p <= thresholds)[labels == 0])
    assert Scored.held_out(outcome).scores()["specificity"] == pytest.approx(expected)
    assert expected < 0.75
    honest, flattering = (
        outcome.covered(prediction, labels, Request()).mean()
        for prediction in (outcome.cross_validated(), Prediction.of(outcome, held.predictive))
    )
    assert honest < 0.87 < 0.9 <= flattering


def test_a_specificity_takes_the_default_positive_class():
    outcome = Classes.learn(np.array(["cancer", "healthy"] * 5), Choices(specificity=0.9))
    assert outcome.classes[outcome.positive] == "cancer"
    with pytest.raises(InputError, match="needs the positive class"):
        Classes.learn(np.array(["a", "b", "c"] * 5), Choices(specificity=0.9))


def test_net_benefit_follows_from_the_confusion_matrix(rng):
    scored = classes(rng)
    found = benefits(scored.outcome.event(scored)).mean(1)
    for threshold, benefit in zip(THRESHOLDS[::20], found[::20], strict=True):
        called = scored.predictive[:, 1] >= threshold
        (_, false), (_, true) = confusion_matrix(scored.labels, called, normalize="all")
        assert benefit == pytest.approx(true - false * threshold / (1 - threshold))


def test_scores_at_a_time_agree_with_scikit_survival(rng):
    metrics = pytest.importorskip("sksurv.metrics")
    scored = timed(survival(rng), 0.3, 1.0)
    found, labels = scored.scores(), scored.labels
    areas = metrics.cumulative_dynamic_auc(labels, labels, scored.predictive[:, 0], scored.times)[0]
    briers = metrics.brier_score(labels, labels, scored.surviving, scored.times)[1]
    np.testing.assert_allclose([found["auc@0.3"], found["auc@1"]], areas)
    np.testing.assert_allclose([found["brier@0.3"], found["brier@1"]], briers)


def test_censoring_weights_give_the_kaplan_meier_risk_despite_ties(rng):
    time, event = rng.integers(0, 10, 80), rng.random(80) < 0.6
    event[time == 9] = False  # as at the end of a study
    curve = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).cdf
    for at in (0, 4, 4.5, 9):
        assert censoring.risk_by(records(event, time), at) == pytest.approx(curve.evaluate(at))
    assert np.isnan(censoring.risk_by(records(event, time), 9.5))


def test_a_batch_with_too_short_a_follow_up_takes_no_part(rng):
    scored = timed(survival(rng), 1.0)
    short = ~scored.labels["event"] & (scored.labels["time"] < 0.5)
    both, rest = scored.within(short).scores(), scored.take(~short).scores()
    assert (both["auc@1"], both["brier@1"]) == pytest.approx((rest["auc@1"], rest["brier@1"]))


def test_risk_groups_agree_with_scipy_and_statsmodels(rng):
    scored = survival(rng)
    labels, high = scored.labels, 1 * (scored.predictive[:, 0] > 0)
    samples = [
        stats.CensoredData.right_censored(own["time"], ~own["event"])
        for own in (labels[high == 0], labels[high == 1])
    ]
    curves, table = report.risk_group_cards(scored, 2 * high)
    assert f"p = {stats.logrank(*samples).pvalue:.2g}." in table.sentence
    fit = PHReg(labels["time"], high[:, None], labels["event"]).fit()
    ratio, low, top = np.exp([fit.params[0], *fit.conf_int()[0]])
    assert table.grid.rows[1][-1] == f"{ratio:.2f} ({low:.2f} to {top:.2f})"

    times, *ends = report.band(labels[high == 0], stats.norm.ppf(0.975))[:, 1:20]
    with pytest.warns(RuntimeWarning):  # of the times before any event
        expected = stats.ecdf(samples[0]).sf.confidence_interval(method="log-log")
    np.testing.assert_allclose(ends, [end.evaluate(times) for end in expected])

    axes = curves.plot.axes[0]
    texts = [text.get_text() for text in axes.texts]
    at_risk = [str((labels["time"][high == 1] >= t).sum()) for t in axes.get_xticks()]
    assert texts[texts.index("high") + 1 :] == at_risk


def test_risk_groups_credit_no_batch_and_count_a_subject_once(rng):
    batches = np.repeat([0, 1], 100)
    labels = records(np.ones(200), rng.exponential(1 + 9 * batches))
    risks = rng.normal(-5.0 * batches)
    scored = Scored.of(SurvivalTimes.learn(labels, Choices()), np.c_[risks, risks**2], labels)
    groups = pd.qcut(risks, 3, labels=False)

    def p_value(rows, groups):
        return float(
            report.risk_group_cards(rows, groups)[1].sentence.split("p = ")[1].split()[0][:-1]
        )

    assert p_value(scored, groups) < 1e-6 < 0.05 < p_value(scored.within(batches), groups)
    twice = np.repeat(np.arange(200), 2)
    assert p_value(scored.take(twice), groups[twice]) == p_value(scored, groups)
