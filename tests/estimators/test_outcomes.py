"""Numbers and censored times."""

import numpy as np
import pytest
from sklearn.linear_model import LassoCV
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks

from rpvbnn import InputError, RPVBNNClassifier, RPVBNNRegressor, RPVBNNSurvival
from tests.estimators.conftest import linear, small

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(120, 50)), RNG.normal(size=(1500, 50))


def number(signal, rng):
    return 30 + 4 * signal + 2 * rng.normal(size=len(signal))


def survival(signal, rng):
    time, end = rng.exponential(np.exp(-signal)), rng.exponential(4, len(signal))
    return np.rec.fromarrays(
        [time <= end, np.ceil(100 * np.minimum(time, end))], names=["event", "time"]
    )


OUTCOMES = {RPVBNNRegressor: number, RPVBNNSurvival: survival}
Y, NEW_Y = ({k: make(x[:, 0] - x[:, 1], RNG) for k, make in OUTCOMES.items()} for x in (X, NEW))
each_kind = pytest.mark.parametrize("kind", OUTCOMES)


@pytest.fixture(scope="module")
def fitted():
    return {kind: linear(kind).fit(X, y) for kind, y in Y.items()}


@parametrize_with_checks([small(RPVBNNRegressor)])
@pytest.mark.sampled
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_scikit_learn_checks_with_default_settings():
    check_estimator(RPVBNNRegressor(), on_skip=None)


@each_kind
def test_the_signal_its_directions_and_shares_are_found_and_saved(kind, fitted, tmp_path):
    fitted[kind].save(tmp_path)
    model = kind.load(tmp_path)
    np.testing.assert_array_equal(model.predict(NEW), fitted[kind].predict(NEW))
    assert model.signal_found_
    assert model.score(NEW, NEW_Y[kind]) > 0.75
    effects = model.feature_effects_.effect.to_numpy()
    assert (effects.argmax(), effects.argmin()) == (0, 1)
    shares = model.explain(NEW[:50]).to_numpy()
    assert set(np.argsort(-np.abs(shares).mean(0))[:2]) == {0, 1}
    assert np.corrcoef(shares[:, 0], NEW[:50, 0])[0, 1] > 0.95
    assert np.corrcoef(shares[:, 1], NEW[:50, 1])[0, 1] < -0.95
    with pytest.raises(InputError, match=f"use {kind.__name__}.load"):
        RPVBNNClassifier.load(tmp_path)


@each_kind
def test_a_shuffled_outcome_holds_no_signal(kind):
    assert linear(kind).fit(X, Y[kind][::-1]).signal_found_ is False


@each_kind
@pytest.mark.filterwarnings("ignore:Each batch was aligned")
def test_panels_covariates_groups_and_batches_work_together(kind):
    model = linear(kind, panel_size=1, covariates=[1])
    model.fit(X, Y[kind], groups=np.arange(120) // 2, batches=np.arange(120) // 40)
    assert model.panel_ == [0]
    predicted = model.predict(NEW[:, :2] + [5, 0], batches=np.zeros(len(NEW)))
    assert np.corrcoef(predicted, NEW[:, 0] - NEW[:, 1])[0, 1] > 0.95
    assert len(model.held_out_scores_) == 8


@each_kind
@pytest.mark.slow
def test_a_nonlinear_outcome_in_four_of_200_features(kind):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 200))
    y = OUTCOMES[kind](x[:, 0] + x[:, 1] ** 2 + 2 * np.sin(x[:, 2] * x[:, 3]), rng)
    model = kind(random_state=0).fit(x[:1000], y[:1000])
    if kind is RPVBNNRegressor:
        peer = LassoCV()
    else:
        peer = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis(alpha=100)
    peer.fit(x[:1000], y[:1000])
    assert model.score(x[1000:], y[1000:]) > peer.score(x[1000:], y[1000:]) + 0.1
    assert set(np.argsort(-model.feature_importances_)[:4]) == {0, 1, 2, 3}


def test_intervals_cover_and_the_variances_add_up(fitted):
    model, y = fitted[RPVBNNRegressor], NEW_Y[RPVBNNRegressor]
    low, high = model.predict_interval(NEW, alpha=0.1).T
    assert 0.85 < ((low <= y) & (y <= high)).mean() < 0.96
    variances = model.predict_uncertainty(NEW)
    assert variances.total.mean() == pytest.approx(np.mean((model.predict(NEW) - y) ** 2), rel=0.35)
    assert (variances.aleatoric > variances.epistemic).mean() > 0.9
    assert np.isinf(model.predict_interval(1000 * NEW[:1])).all()


def test_the_outcomes_units_change_only_the_predictions_units(fitted):
    model, other = fitted[RPVBNNRegressor], linear(RPVBNNRegressor)
    other.fit(X, 1e6 + 250 * Y[RPVBNNRegressor])
    for method in ("predict", "predict_interval"):
        got, wanted = (getattr(m, method)(NEW) for m in (other, model))
        np.testing.assert_allclose((got - 1e6) / 250, wanted, atol=1e-4)
    np.testing.assert_allclose(other.feature_importances_, model.feature_importances_, atol=1e-6)


def test_the_risk_groups_curves_are_those_observed(fitted):
    peers = pytest.importorskip("sksurv.nonparametric")
    model, y = fitted[RPVBNNSurvival], NEW_Y[RPVBNNSurvival]
    groups, curves = model.predict_risk_group(NEW), model.predict_survival(NEW)
    assert (np.diff(curves) <= 0).all()
    predicted = []
    for group in ("low", "middle", "high"):
        times, alive = peers.kaplan_meier_estimator(
            y["event"][groups == group], y["time"][groups == group]
        )
        predicted.append(model.predict_survival(NEW[groups == group], [60]).mean())
        assert predicted[-1] == pytest.approx(alive[times <= 60][-1], abs=0.12)
    assert predicted == sorted(predicted, reverse=True)


ONES, TIMES = np.ones(120, int), np.arange(120.0)


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (RPVBNNRegressor, 3 * ONES, "The outcome is 3 in all 120 samples"),
        (RPVBNNRegressor, np.r_[np.nan, TIMES[1:]], "missing or infinite"),
        (RPVBNNRegressor, ["low", "high"] * 60, "Use RPVBNNClassifier"),
        (RPVBNNClassifier, TIMES / 7, "Use RPVBNNRegressor"),
        (RPVBNNSurvival, TIMES, "record array"),
        (RPVBNNSurvival, np.rec.fromarrays([ONES, TIMES - 1]), "Times must be 0 or more"),
        (RPVBNNSurvival, np.rec.fromarrays([0 * ONES, TIMES]), "all are censored"),
        (RPVBNNSurvival, np.rec.fromarrays([[1, 2] * 60, TIMES]), "got 1, 2. Recode"),
        (RPVBNNSurvival, np.rec.fromarrays([["dead", "alive"] * 60, TIMES]), "got alive, dead"),
    ],
)
def test_mistakes_are_named(kind, y, message):
    with pytest.raises(InputError, match=message):
        small(kind).fit(X, y)


def test_cohorts_that_differ_in_their_baseline_hide_no_signal():
    cohorts = np.arange(120) % 3
    y = survival(X[:, 0] + cohorts, np.random.default_rng(1))
    model = linear(RPVBNNSurvival).fit(X, y, batches=cohorts)
    assert model.signal_found_
    assert model.held_out_scores_.concordance[0] > 0.6
