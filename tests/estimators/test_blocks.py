"""Several assays of the same samples, of which some may be absent."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from rpvbnn import InputError, RPVBNNClassifier, RPVBNNRegressor, RPVBNNSurvival
from rpvbnn.data.copies import find_copies
from rpvbnn.data.dataset import Dataset
from rpvbnn.report.model_page import ModelReport
from tests.estimators.conftest import linear

NAMES = {block: [f"{block}{i}" for i in range(24)] for block in ("rna", "protein", "noise")}
TWO = {block: NAMES[block] for block in ("rna", "protein")}


def study(rows, seed=0):
    """Counts at varying depths and intensities, each with a marker of its own, and noise."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    x = rng.normal(size=(rows, 72))
    x[:, [0, 1, 24, 25]] += 1.2 * y[:, None]
    x[:, :24] = np.exp(x[:, :24] + np.linspace(1, 8, 24) + rng.normal(0, 1, (rows, 1)))
    return pd.DataFrame(x, columns=[name for own in NAMES.values() for name in own]), y


def without(x, block, rows=slice(None)):
    x = x.copy()
    x.loc[rows, NAMES[block]] = np.nan
    return x


def fit(x, y, blocks=NAMES, kind=RPVBNNClassifier, **more):
    settings = {"projection.families": ["linear"], "preprocess.views": ["raw", "log"]}
    model = kind(blocks=blocks, settings=settings | {"averaging.refit_members": 2}, random_state=0)
    return model.set_params(**more).fit(x, y)


X, Y = study(150)
NEW, TRUTH = study(1000, 1)


@pytest.fixture(scope="module")
def model():
    return fit(without(X, "protein", X.index >= 110), Y)


@pytest.mark.parametrize("more", [{}, {"panel_size": 4}, {"method": "evidence"}])
def test_a_fit_with_the_default_families_logs_no_warning(caplog, more):
    RPVBNNClassifier(blocks=TWO, max_epochs=5, **more).fit(X.iloc[:60, :48], Y[:60])
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_blocks_together_beat_either_and_noise_adds_nothing(model):
    alone = [model.score(NEW[NAMES[block]], TRUTH) for block in ("rna", "protein")]
    assert model.score(NEW, TRUTH) > max(alone) + 0.03
    assert min(alone) > 0.7
    scores = model.block_scores_
    assert scores.rows.to_dict() == {"rna": 150, "protein": 110, "noise": 150}
    assert (scores.alone_low > 0.6).tolist() == [True, True, False]
    assert (scores.loss_without > 0.02).tolist() == [True, True, False]
    assert scores.importance["noise"] < 0.2


def test_evidence_scores_its_blocks_on_held_out_rows():
    settings = {"preprocess.views": ["raw", "log"], "averaging.search_members": 2}
    settings |= {"projection.families": ["sketch"], "averaging.refit_members": 2}
    x = without(X, "protein", X.index >= 110)
    model = fit(x, Y, method="evidence", settings=settings, max_epochs=150)
    scores = model.block_scores_
    assert (scores.alone_low > 0.55).tolist() == [True, True, False]
    assert (scores.loss_without > 0.02).tolist() == [True, True, False]
    on_new_rows = roc_auc_score(TRUTH, model.predict_proba(NEW[NAMES["rna"]])[:, 1])
    assert scores.alone_low["rna"] < on_new_rows < scores.alone_high["rna"]
    assert model.members_.fold.isna().all()


def test_a_block_alone_predicts_as_its_own_table_would(model):
    plain = fit(X[NAMES["rna"]], Y, blocks=None)
    wanted = plain.predict_proba(NEW[NAMES["rna"]])
    np.testing.assert_allclose(model.predict_proba(NEW[NAMES["rna"]]), wanted, atol=1e-6)
    effects = model.feature_effects_.loc[NAMES["rna"]]
    np.testing.assert_allclose(effects.p_value, plain.feature_effects_.p_value)
    assert set(effects.block) == {"rna"}


def test_a_row_does_not_depend_on_the_blocks_of_the_rows_beside_it(model):
    mixed = without(NEW[:20], "rna", NEW.index[:10])
    apart = [model.predict_proba(rows) for rows in (mixed[:10].dropna(axis=1), NEW[10:20])]
    np.testing.assert_allclose(model.predict_proba(mixed), np.vstack(apart), atol=1e-9)


@pytest.mark.parametrize("absent", ["rna", "protein"])
def test_sets_are_calibrated_for_the_blocks_that_a_sample_has(model, absent):
    sets = model.predict_set(without(NEW, absent))
    assert sets[np.arange(len(NEW)), TRUTH].mean() > 0.86
    assert sets.sum(1).mean() > model.predict_set(NEW).sum(1).mean() + 0.05


def test_having_a_block_is_no_feature():
    lacking = (Y == 0) & (X.index < 110)
    blocks = {"noise": NAMES["noise"], "other": NAMES["protein"][2:]}
    x = without(X, "noise", lacking)[[*blocks["noise"], *blocks["other"]]]
    model = fit(x, Y, blocks)
    assert model.signal_found_ is False
    new = NEW[x.columns]
    for rows in (new, without(new, "noise")):
        assert model.predict_proba(rows)[:, 1].mean() == pytest.approx(0.5, abs=0.08)


def test_a_block_that_only_one_class_has_is_not_used():
    with pytest.warns(UserWarning, match="Not used.*'noise'"):
        model = fit(without(X, "noise", Y == 0), Y)
    np.testing.assert_array_equal(model.predict_proba(NEW), model.predict_proba(NEW.iloc[:, :48]))


def test_each_block_has_its_own_units_and_depth():
    x, new = X.iloc[:, :48], NEW.iloc[:50, :48]
    units = np.repeat([1, 1000], 24)
    only_logs = {
        "settings": {
            "projection.families": ["variance"],
            "preprocess.views": ["log", "raw"],
        }
    }
    wanted = fit(x, Y, TWO, max_epochs=20, max_dim=2, **only_logs).predict_proba(new)
    found = fit(x * units, Y, TWO, max_epochs=20, max_dim=2, **only_logs).predict_proba(new * units)
    np.testing.assert_allclose(found, wanted, atol=0.01)


def test_flags_and_explanations_name_the_block(model):
    rows = without(NEW[:4], "rna", [1, 2])
    rows.loc[0, NAMES["protein"]] *= 1000
    rows.loc[2] = np.nan
    reasons = model.flag_unusual(rows).reason.tolist()
    assert reasons == ["protein: another scale or unit", "", "empty", ""]
    shares = model.explain(rows)
    assert shares.attrs["blocks"] == model.feature_blocks_
    assert not shares.loc[1, NAMES["rna"]].any()
    odds = np.log(np.divide(*model.predict_proba(rows).T[::-1]))
    np.testing.assert_allclose(shares.sum(axis=1) + shares.attrs["base"], odds, atol=1e-6)
    assert np.abs(shares.attrs["base"]).max() < 0.5


def test_a_saved_model_holds_its_blocks(model, tmp_path):
    model.save(tmp_path)
    loaded = RPVBNNClassifier.load(tmp_path)
    rows = without(NEW[:40], "protein", NEW.index[:20])
    assert loaded.blocks == NAMES
    np.testing.assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    np.testing.assert_array_equal(loaded.predict_set(rows), model.predict_set(rows))
    pd.testing.assert_frame_equal(loaded.block_scores_, model.block_scores_)
    assert "What each block adds" in ModelReport(loaded._ensemble, None).text()


def test_training_rows_are_recognised_by_any_one_block(model):
    rows = pd.concat([X[:20], NEW[:20]])[NAMES["rna"]]
    seen = model._ensemble.has_seen(model._ensemble.rows(rows))
    assert seen.tolist() == [True] * 20 + [False] * 20


@pytest.mark.parametrize("method", ["guided", "evidence"])
def test_a_number_from_an_array_with_a_covariate(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(700, 13))
    y = 50 + 3 * x[:, 0] + 2 * x[:, 6] + x[:, 12] + rng.normal(size=700)
    x[::3, :6] = np.nan
    blocks = {"a": range(6), "b": np.arange(6, 12)}
    model = (
        linear(RPVBNNRegressor) if method == "guided" else RPVBNNRegressor(method, max_epochs=100)
    )
    model = clone(model.set_params(blocks=blocks, covariates=[12], random_state=0))
    low, high = model.fit(x[:150], y[:150]).predict_interval(x[150:]).T
    lacking = np.isnan(x[150:, 0])
    covered = (low <= y[150:]) & (y[150:] <= high)
    assert min(covered[lacking].mean(), covered[~lacking].mean()) > 0.83
    assert np.median((high - low)[lacking]) > 1.8 * np.median((high - low)[~lacking])
    assert model.score(x[150:][~lacking], y[150:][~lacking]) > 0.88
    assert model.signal_found_


def test_survival_in_batches_of_which_one_lacks_a_block():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 12))
    y = np.rec.fromarrays(
        [rng.random(500) < 0.8, rng.exponential(np.exp(-x[:, 0] - x[:, 6]))], names="event,time"
    )
    sites = np.arange(500) % 3
    x[sites == 0, 6:] = np.nan
    model = linear(RPVBNNSurvival).set_params(blocks={"a": range(6), "b": range(6, 12)})
    model.fit(x[:150], y[:150], batches=sites[:150])
    whole = np.flatnonzero(sites > 0)[100:]
    assert model.score(x[whole], y[whole]) > 0.74
    aligned = model.predict(x[150:] + 5 * sites[150:, None], batches=sites[150:])
    assert np.corrcoef(aligned, model.predict(x[150:]))[0, 1] > 0.9


def test_a_panel_spans_the_blocks():
    model = fit(without(X, "protein", X.index >= 110), Y, panel_size=5)
    assert {"rna0", "rna1", "protein0", "protein1"} == set(model.panel_[:4])
    assert model.panel_[4] in NAMES["rna"]  # the reference, which cancels that block's depth
    assert model.score(NEW[model.panel_], TRUTH) > 0.7


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({"a": ["rna0"], "b": ["rna0", "rna1"]}, "'rna0' is in both of the blocks 'a' and 'b'"),
        ({"a": ["rna0"], "b": ["dna0"]}, "'b' lists 'dna0'"),
        ({"a": [0, 72]}, "lists 72"),
        ({"a": ["rna0"], "b": []}, "'b' has no feature"),
        ([["rna0"]], "must name the columns of each assay"),
    ],
)
def test_bad_blocks_are_named(blocks, message):
    with pytest.raises(InputError, match=message):
        fit(X, Y, blocks)


def test_columns_in_no_block_are_not_used():
    with pytest.warns(UserWarning, match="in no block: 'protein0'"):
        model = fit(X, Y, {"rna": NAMES["rna"]})
    assert not model.feature_importances_[24:].any()
    np.testing.assert_array_equal(model.predict(NEW[NAMES["rna"]]), model.predict(NEW))


AB = {"a": range(4), "b": range(4, 8)}


def two_blocks(rows, shift=0.0, seed=0):
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(size=(rows, 8)) + shift * y[:, None], y


def only(x, block):
    return np.where(np.isin(np.arange(8), AB[block]), x, np.nan)


def test_balancing_the_classes_does_not_correct_a_blocks_mix_twice():
    x, y = two_blocks(300, 0.6)
    x[(y == 0) & (np.arange(300) > 60), 4:] = np.nan
    model = fit(x, y, AB, class_weight="balanced")
    new = only(two_blocks(600, 0.6, 1)[0], "b")
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(0.5, abs=0.1)


def test_a_block_that_marks_a_site_does_not_carry_its_hazard(tmp_path):
    x, site = two_blocks(300)
    times = np.random.default_rng(1).exponential(np.exp(-site))
    y = np.rec.fromarrays([np.ones(300, bool), times], names="event,time")
    fit(np.where(site[:, None], only(x, "b"), only(x, "a")), y, AB, RPVBNNSurvival).save(tmp_path)
    model = RPVBNNSurvival.load(tmp_path)
    new = two_blocks(300, seed=2)[0]
    a, b = (model.predict_survival(only(new, block), [np.median(times)]) for block in AB)
    assert np.mean(a) == pytest.approx(np.mean(b), abs=0.08)


def test_a_panel_does_not_read_an_absent_block_as_undetected():
    x, y = two_blocks(200)
    x[:, 4:][np.random.default_rng(1).random((200, 4)) < 0.15] = np.nan
    x[(y == 0) & (np.arange(200) > 40), 4:] = np.nan
    model = linear(RPVBNNClassifier).set_params(blocks={"b": range(4, 8)}, panel_size=2)
    model.set_params(settings=model.settings | {"preprocess.views": ["raw", "gaps"]})
    with pytest.warns(UserWarning, match="in no block"):
        assert model.fit(x, y).signal_found_ is False


def test_a_covariate_is_not_credited_to_the_only_block_that_a_sample_has():
    x, y = two_blocks(200)
    x[:80, :4] = np.nan
    age = np.random.default_rng(1).normal(2.0 * y)
    scores = fit(np.c_[x, age], y, AB, covariates=[8], max_epochs=60).block_scores_
    assert scores.loss_without.max() < 0.03


def test_samples_that_lack_the_large_block_are_no_copies():
    x = np.random.default_rng(0).normal(size=(100, 550))
    x[:10, :500] = np.nan
    x[1] = x[0]
    blocks = {"rna": range(500), "protein": range(500, 550)}
    groups = find_copies(Dataset(x, np.arange(100) // 50, blocks=blocks))
    assert np.flatnonzero(np.bincount(groups)[groups] > 1).tolist() == [0, 1]


def test_complete_samples_of_one_class_do_not_calibrate_alone():
    x, y = two_blocks(200, 1.5)
    x[0::4, :4] = x[2::4, 4:] = np.nan
    model = fit(x, y, AB, positive=1, specificity=0.9)
    new, truth = two_blocks(400, 1.5, 1)
    assert model.threshold_ is None
    assert model.score(new, truth) > 0.9
    assert model.predict_set(new).sum(1).mean() < 1.2


def test_a_block_under_other_names_is_warned_of(model):
    with pytest.warns(UserWarning, match="blocks 'rna', so they are taken as absent"):
        model.predict(NEW[:3].rename(columns=lambda name: name.replace("rna", "gene")))
