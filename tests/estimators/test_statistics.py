"""Replicates, thresholds, panels, covariates and explanations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rpvbnn import InputError, RPVBNNClassifier, RPVBNNRegressor
from tests.estimators.conftest import linear, small


def table(rows, seed, effect=1.5):
    """Cancer raises g0 and lowers g1."""
    rng, sick = np.random.default_rng(seed), np.arange(rows) % 2
    x = pd.DataFrame(rng.normal(size=(rows, 100))).add_prefix("g")
    x[["g0", "g1"]] += effect * np.outer(sick, [1, -1])
    return x, np.where(sick, "cancer", "healthy")


(X, Y), (NEW, NEW_Y) = table(100, 0), table(1000, 1)


@pytest.fixture(scope="module")
def model():
    return linear(positive="cancer", specificity=0.9).fit(X, Y)


@pytest.mark.parametrize("named", [False, True])
def test_noise_measured_three_times_holds_no_signal(named, recwarn):
    subjects, found = np.repeat(np.arange(24), 3), []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(24, 200))[subjects] + 0.14 * rng.normal(size=(72, 200))
        found.append(linear().fit(x, subjects % 2, subjects if named else None).signal_found_)
    assert not any(found)
    assert named != any("1 = 2 = 3; 4 = 5 = 6" in str(note.message) for note in recwarn)


def test_held_out_probabilities_follow_the_training_rows(model):
    assert model.held_out_proba_.shape == (100, 2)
    held_out = (model.classes_[model.held_out_proba_.argmax(1)] == Y).mean()
    assert held_out == model.held_out_scores_.accuracy[0] > 0.75


def test_the_threshold_keeps_the_specificity_and_is_saved(model, tmp_path):
    assert (model.held_out_proba_[Y == "healthy", 0] <= model.threshold_).mean() >= 0.9
    model.save(tmp_path)
    called = RPVBNNClassifier.load(tmp_path).predict(NEW) == "cancer"
    np.testing.assert_array_equal(called, model.predict_proba(NEW)[:, 0] > model.threshold_)
    assert called[NEW_Y == "healthy"].mean() < 0.14 < 0.5 < called[NEW_Y == "cancer"].mean()


def test_effects_have_the_planted_signs_beside_plain_tests(model):
    effects, sick = model.feature_effects_, Y == "cancer"
    assert (effects.cancer.idxmax(), effects.cancer.idxmin()) == ("g0", "g1")
    np.testing.assert_allclose(effects.healthy, -effects.cancer)
    test = stats.ttest_ind(X[sick], X[~sick])
    np.testing.assert_allclose(effects.effect_size_cancer, test.statistic / 5, atol=1e-2)
    np.testing.assert_allclose(effects.p_value, test.pvalue, atol=1e-2)
    assert effects.index[effects.q_value < 0.01].tolist() == ["g0", "g1"]


@pytest.mark.parametrize("make", [linear, small])
def test_the_planted_features_have_the_largest_shares(make):
    model = make().fit(X, Y)
    shares = model.explain(NEW[:50])
    assert set(shares.abs().mean().nlargest(2).index) == {"g0", "g1"}
    assert np.corrcoef(shares.g1, NEW.g1[:50])[0, 1] > 0.9


def test_a_panel_needs_no_other_feature_in_any_view(tmp_path):
    scale = np.exp(np.random.default_rng(0).normal(0, 2, 100))
    RPVBNNClassifier(panel_size=3, random_state=0).fit(np.exp(X) * scale, Y).save(tmp_path)
    model, new = RPVBNNClassifier.load(tmp_path), np.exp(NEW) * scale
    assert len(model.panel_) == 3
    assert set(model.panel_[:2]) == {"g0", "g1"}
    wanted, others = model.predict_proba(new), new.columns.difference(model.panel_)
    for given in (new[model.panel_], new.assign(**dict.fromkeys(others, 1e9))):
        np.testing.assert_array_equal(model.predict_proba(given), wanted)
    assert model.score(new[model.panel_], NEW_Y) > 0.8
    assert list(model.explain(new[:2])) == sorted(model.panel_, key=list(X).index)


def test_a_panels_estimate_on_random_labels_is_chance():
    x = np.random.default_rng(0).normal(size=(80, 2000))
    model = linear(panel_size=10).fit(x, np.arange(80) % 2)
    assert model.signal_found_ is False
    assert model.held_out_scores_.auc[0] < 0.65
    np.testing.assert_array_equal(model.predict(x[:, model.panel_]), model.predict(x))


def test_a_category_that_moves_no_prediction_has_no_importance():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(200, 80))).add_prefix("g").assign(sex=["F", "M"] * 100)
    model = linear(RPVBNNRegressor).set_params(covariates=["sex"]).fit(x, x.g0 + 0.1 * x.g1)
    moved = model.predict(x.assign(sex="F")) - model.predict(x.assign(sex="M"))
    assert np.abs(moved).max() < 0.1
    assert model.feature_importances_[-1] < 0.05 * model.feature_importances_[0]


def test_covariates_reach_every_member_and_stay_beside_a_panel():
    def with_covariates(x, y, seed):
        rng = np.random.default_rng(seed)
        age = 50 + 20 * (y == "cancer") + rng.normal(0, 10, len(y))
        return x.assign(age=age, sex=rng.choice(["f", "m"], len(y)))

    x, new = with_covariates(X, Y, 5), with_covariates(NEW, NEW_Y, 6)
    model = linear(panel_size=2, covariates=["age", "sex"]).fit(x, Y)
    assert set(model.panel_) == {"g0", "g1"}
    assert model.score(new[["g0", "g1", "age", "sex"]], NEW_Y) > 0.9
    assert model.feature_effects_.cancer["age"] > 0
    alone = model._ensemble.held_out.covariates_only
    assert 0.75 < (model.classes_[alone.argmax(1)] == Y).mean() < model.held_out_scores_.accuracy[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"panel_size": 101}, "more than the 100 features"),
        ({"panel_size": 5, "method": "paper", "settings": None}, "use method guided"),
        ({"covariates": ["age"]}, "covariates 'age' are not among"),
        ({"positive": "ill"}, "none of 'cancer', 'healthy'"),
        ({"specificity": 90, "positive": "cancer"}, "between 0 and 1"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        small(**changes).fit(X, Y)
