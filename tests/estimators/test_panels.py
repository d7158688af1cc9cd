"""A panel's values, its equation and intervals, and a size that the data set."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rpvbnn import InputError, RPVBNNClassifier, RPVBNNRegressor, RPVBNNSurvival
from rpvbnn.io.cells import BELOW
from rpvbnn.likelihoods import Categorical, Gaussian
from rpvbnn.model.findings import FALSE_DISCOVERIES
from rpvbnn.model.tables import feature_ranking
from rpvbnn.outcomes.base import Choices
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, records
from rpvbnn.pipeline.panel import choice
from rpvbnn.pipeline.panel.ridge import Regression
from rpvbnn.report import panel_cards
from rpvbnn.report.feature_cards import stand_in_sentence

KINDS = [RPVBNNClassifier, RPVBNNRegressor, RPVBNNSurvival]
# The networks only have to lose.
LEAST = {"projection.families": ["linear"], "averaging.refit_members": 1, "weighting.folds": 3}


def panel(size, kind=RPVBNNClassifier, **changes):
    return kind(panel_size=size, max_epochs=1, settings=LEAST, random_state=0, **changes)


def outcome(kind, score, rng):
    if kind is RPVBNNClassifier:
        return (rng.logistic(size=len(score)) < score).astype(int)
    if kind is RPVBNNRegressor:
        return score + rng.normal(size=len(score))
    times, ends = rng.exponential(np.exp(-score)), rng.exponential(2, len(score))
    return records(times < ends, np.minimum(times, ends))


def counts(rows, seed, depth=1.0, spread=0.4):
    """Cases have twice the reads of g0 to g3."""
    rng, sick = np.random.default_rng(seed), np.arange(rows) % 2
    levels = np.r_[np.full(4, 6.0), np.random.default_rng(9).normal(5, 2, 76)]
    logs = levels + rng.normal(0, 0.3, (rows, 80)) + rng.normal(0, spread, (rows, 1))
    logs[:, :4] += np.log(2) * sick[:, None]
    return pd.DataFrame(rng.poisson(depth * np.exp(logs))).add_prefix("g"), sick


def scores_from_file(path, new):
    """Follow docs/panels.md, with nothing of the package. Returns the scores and the file."""
    table = pd.read_csv(path, dtype={"level": str, "class": str})
    table = table.fillna({"block": "", "class": "", "lowest": -np.inf, "highest": np.inf})

    def cells(row):
        return new[row.feature].replace(BELOW, row.if_below).astype(float)

    references = {}
    for block, own in table[table.term == "reference"].groupby("block"):
        parts = np.array([cells(row) for row in own.itertuples()])
        with np.errstate(invalid="ignore"):
            total = np.nansum(parts, 0) / (own.share.to_numpy() @ ~np.isnan(parts))
        references[block] = np.maximum(total, own.lowest.iloc[0])
    scores = {}
    for name, own in table[table.term.isin(["intercept", "feature", "covariate"])].groupby("class"):
        scores[name] = own.coefficient.iloc[0]
        for row in own[1:].itertuples():
            if row.transform == "x == level":
                value = (new[row.feature] == row.level).where(new[row.feature].notna())
            else:
                names = {"x": cells(row), "R": references.get(row.block)}
                value = eval(row.transform, {"log2": np.log2, "max": np.maximum}, names)
            value = value.astype(float).clip(row.lowest, row.highest).fillna(row.if_missing)
            scores[name] += row.coefficient * value
    return pd.DataFrame(scores), table


def clinical(rows, seed):
    """Counts, an assay with gaps and a limit, a text feature and covariates; and a true score."""
    rng = np.random.default_rng(seed)
    x, sick = counts(rows, seed)
    level = rng.normal(size=rows)
    x["protein"] = np.where(level < -1.3, BELOW, 20 + 3 * level)
    x["grade"] = rng.choice(["low", "middle", "high"], rows)
    x["age"], x["sex"] = rng.normal(60, 9, rows), rng.choice(["f", "m"], rows)
    score = 2 * sick + level + 2 * (x.grade == "high") + (x.age - 60) / 9 - 1.7
    x.loc[::9, ["protein", "age"]] = np.nan
    return x, score.to_numpy()


@pytest.mark.filterwarnings("ignore:These (samples|values)")
@pytest.mark.sampled
@pytest.mark.parametrize("task", ["two", "three", "number", "survival", "skewed"])
def test_the_file_alone_gives_the_predictions(task, tmp_path):
    (x, score), (new, _) = clinical(150, 0), clinical(40, 1)
    rng = np.random.default_rng(0)
    noisy = score + rng.normal(0, 0.5, len(x))
    kind, y = {
        "two": (RPVBNNClassifier, np.where(noisy > 0, "case", "control")),
        "three": (RPVBNNClassifier, np.array(["a", "b", "c"])[np.digitize(noisy, [-1, 1])]),
        "number": (RPVBNNRegressor, 50 + 7 * noisy),
        "skewed": (RPVBNNRegressor, np.exp(noisy)),
        "survival": (RPVBNNSurvival, outcome(RPVBNNSurvival, score, rng)),
    }[task]
    blocks = {"rna": range(80), "clinic": ["protein", "grade"]}
    changes = {"positive": "case", "specificity": 0.9} if task == "two" else {}
    model = panel(20, kind, covariates=["age", "sex"], blocks=blocks, **changes)
    model.fit(x, y, groups=np.arange(len(x)) // 2).save(tmp_path)
    model = kind.load(tmp_path)
    assert {"protein", "grade"} < set(model.panel_)
    new = new[[*model.panel_, "age", "sex"]].astype({name: float for name in model.panel_[-2:]})
    new.loc[1, model.panel_[-1]] = np.nan  # one reference
    new.loc[2, model.panel_[-2:]] = np.nan
    new.loc[3, model.panel_[-2:]] = 0
    new.loc[4, ["grade", "sex"]] = None
    new.loc[5, ["protein", "age"]] = 900
    scores, table = scores_from_file(tmp_path / "equation.csv", new)
    assert list(table.query("term == 'reference'").block) == ["rna", "rna"]
    last = table[table.term == "prediction"].iloc[0]
    if kind is RPVBNNClassifier:
        odds = np.exp(scores.assign(**{last["class"]: 0}))[model.classes_]
        found = odds.div(odds.sum(axis=1), axis=0)
        np.testing.assert_allclose(found, model.predict_proba(new), atol=1e-7)
        np.testing.assert_allclose(table.odds_ratio[1], np.exp(table.coefficient[1]))
    else:
        names = {"score": scores[""], "exp": np.exp, "max": np.maximum}
        if kind is RPVBNNSurvival:
            steps = table.query("term == 'baseline'")
            names["baseline"] = steps.coefficient[steps.level.astype(float) <= 1].iloc[-1]
            np.testing.assert_allclose(scores[""], model.predict(new), atol=1e-7)
            assert table.set_index("feature").hazard_ratio["protein"] > 1
        wanted = model.predict(new) if task != "survival" else model.predict_survival(new, 1)[:, 0]
        np.testing.assert_allclose(eval(last["transform"], names), wanted, rtol=1e-6, atol=1e-9)
        assert ("exp(score)" in last["transform"]) == (task != "number")
    if task == "two":
        threshold = table.query("term == 'threshold'").coefficient.item()
        assert list(found.case > threshold) == list(model.predict(new) == "case")
    shares = model.explain(new)
    assert np.isfinite(shares).all(axis=None)
    assert (model.predict_uncertainty(new).epistemic > 0).all()


def test_saving_replaces_an_equation_but_no_file_of_the_users(tmp_path):
    x, y = counts(60, 0)
    with_equation, without = panel(3).fit(x, y), panel(None).fit(x, y)
    with_equation.save(tmp_path)
    without.save(tmp_path, overwrite=True)
    assert not (tmp_path / "equation.csv").exists()
    (tmp_path / "equation.csv").write_text("mine")
    without.save(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="no part of a model"):
        with_equation.save(tmp_path, overwrite=True)
    assert (tmp_path / "equation.csv").read_text() == "mine"


@pytest.mark.sampled
@pytest.mark.parametrize("form", ["counts", "one depth", "intensities"])
def test_a_deeper_run_changes_no_prediction(form):
    x, y = counts(100, 0, spread=0.4 * (form != "one depth"))
    model = panel(5).fit(x * (1.37 if form == "intensities" else 1), y)
    new, truth = counts(400, 1)
    new = new[model.panel_]
    np.testing.assert_allclose(model.predict_proba(30 * new), model.predict_proba(new))
    assert model.flag_unusual(30 * new).unusual.mean() < 0.02
    assert model.score(counts(400, 1, depth=1.7)[0], truth) > 0.85
    lost = new.astype(float).assign(**dict.fromkeys(model._ensemble.references, np.nan))
    assert model.flag_unusual(lost[:4]).unusual.all()


def test_a_steady_clinical_column_is_no_reference():
    x, y = counts(150, 0, spread=0.25)
    x["height"] = np.random.default_rng(1).normal(170, 8, len(x)).round()
    references = panel(5).fit(x, y)._ensemble.references
    assert references
    assert "height" not in references


def test_a_rise_of_all_intensities_is_kept_as_the_signal():
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    x = np.exp(rng.normal(0, 2, 30) + rng.normal(y[:, None], 0.7, (80, 30)))
    assert panel(5).fit(x, y).held_out_scores_.auc[0] > 0.9


def test_one_count_has_no_reference_and_is_warned_of():
    with pytest.warns(UserWarning, match="follow each sample's depth"):
        assert len(panel(1).fit(*counts(60, 0)).panel_) == 1


def test_columns_that_never_vary_take_no_place():
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    x = rng.poisson(rng.lognormal(4, 1.5, (80, 60))) * (rng.random((80, 60)) < 0.6 - y[:, None] / 5)
    x[:, :8], x[:, 8] = 0, 7
    assert min(panel(6).fit(x, y).panel_) > 8
    with pytest.warns(UserWarning, match="only 2, as no more features vary"):
        assert sorted(panel(4).fit(x[:, :11], y).panel_) == [9, 10]


@pytest.mark.filterwarnings("error:These samples")
def test_a_file_of_a_rare_class_is_not_taken_for_another_unit():
    rng, y = np.random.default_rng(0), (np.arange(150) % 8 == 0) | (np.arange(150) >= 110)
    x = rng.lognormal(3, 0.4, (150, 40)) * np.where(y[:, None] & (np.arange(40) < 4), 5, 1)
    model = panel(4).fit(x[:110], y[:110])
    assert model.predict(x[110:]).mean() > 0.9  # a warning would be an error
    with pytest.warns(UserWarning, match="in another unit"):
        model.predict(100 * x[110:])


def test_a_feature_that_another_stands_in_for_is_named():
    rng = np.random.default_rng(0)
    x, shared = rng.normal(size=(100, 50)), rng.normal(size=100)
    x[:, :12] = shared[:, None] + x[:, :12] / 4
    model = panel(2, RPVBNNRegressor).fit(x, shared + 2 * x[:, 12])
    ranking = feature_ranking(model._ensemble)
    [kept] = set(model.panel_) - {12}
    passed_over = ranking.query("stand_in != ''")
    assert set(passed_over.feature) == {f"x{at + 1}" for at in range(12) if at != kept}
    assert set(passed_over.stand_in) == {f"x{kept + 1}"}
    assert "a correlated one stands in" in stand_in_sentence(ranking)


def test_networks_are_kept_for_a_planted_xor():
    x = np.random.default_rng(0).normal(size=(1200, 50))
    y = x[:, 7] * x[:, 31] > 0
    settings = LEAST | {"projection.families": ["principal"], "preprocess.views": ["raw"]}
    model = RPVBNNClassifier(panel_size=2, settings=settings, random_state=0).fit(x[:200], y[:200])
    assert (sorted(model.panel_), model.equation_) == ([7, 31], None)
    assert model.score(x[200:], y[200:]) > 0.9
    assert "which did clearly better" in panel_cards.terminal_text(model._ensemble)


def test_a_panel_of_networks_scores_its_blocks_and_saves_them(tmp_path):
    """Neither of the two blocks that interact tells anything alone, and the third is idle."""
    x = np.random.default_rng(0).normal(size=(300, 30))
    settings = LEAST | {"projection.families": ["principal"], "preprocess.views": ["raw"]}
    blocks = {"a": range(10), "b": range(10, 20), "idle": range(20, 30)}
    model = RPVBNNClassifier(panel_size=2, blocks=blocks, settings=settings, random_state=0)
    model.fit(x, x[:, 7] * x[:, 13] > 0).save(tmp_path / "model")
    assert model.equation_ is None
    scores = RPVBNNClassifier.load(tmp_path / "model").block_scores_
    np.testing.assert_allclose(scores.alone, 0.5, atol=0.12)
    np.testing.assert_allclose(scores.loss_without, [0.5, 0.5, 0], atol=0.12)
    x[:, :10] = np.nan
    assert model.predict_set(x).all(1).mean() > 0.6


def test_an_absent_block_has_its_own_scores_and_threshold():
    rng, y = np.random.default_rng(0), np.arange(2400) % 2
    x = rng.normal(size=(2400, 12)) + np.outer(y, np.r_[1, [0] * 5, 2.5, [0] * 5])
    blocks = {"weak": range(6), "strong": range(6, 12)}
    model = panel(2, blocks=blocks, positive=1, specificity=0.8).fit(x[:400], y[:400])
    aucs = stats.norm.cdf(np.array([1, 2.5, np.hypot(1, 2.5)]) / 2**0.5)
    np.testing.assert_allclose(model.block_scores_.alone, aucs[:2], atol=0.04)
    np.testing.assert_allclose(model.block_scores_.loss_without, aucs[2] - aucs[1::-1], atol=0.04)
    controls = np.where(np.arange(12) < 6, x[400::2], np.nan)
    assert 1 - model.predict(controls).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_with_a_flat_prior_matches_statsmodels(kind):
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    x = np.c_[np.ones(300), rng.normal(size=(300, 2))]
    y = outcome(kind, x @ [0.3, 1, -0.5], rng)
    if kind is RPVBNNClassifier:
        likelihood, theirs = Categorical.numbered(2), sm.Logit(y, x).fit(disp=0)
    elif kind is RPVBNNRegressor:
        likelihood, theirs = Gaussian(), sm.OLS(y, x).fit()
    else:
        x = x[:, 1:]
        likelihood = SurvivalTimes.learn(y, Choices()).likelihood
        theirs = sm.PHReg(y["time"], x, y["event"]).fit()
    regression = Regression(likelihood, x, likelihood.encode(y), np.ones(300))
    flat = np.full(x.shape[1], 100.0)
    [mode] = regression.fit(flat[None])
    np.testing.assert_allclose(mode[:, 0], theirs.params, atol=1e-3)
    precision = 1.0
    if kind is RPVBNNRegressor:
        precision = regression.precision(x @ mode)
    errors = np.linalg.norm(regression.covariance_root(mode, flat, precision)[:, 0], axis=1)
    np.testing.assert_allclose(errors, theirs.bse, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("slope", [0, 1])
def test_the_intervals_cover_after_the_choice(kind, slope):
    """Only feature 0 and a covariate matter, so the panel's own coefficients are the true ones."""
    tables = []
    for seed in range(20):
        rng = np.random.default_rng(100 + seed)
        x = rng.normal(size=(200, 1000))
        model = panel(6, kind, covariates=[1])
        model.set_params(settings=LEAST | {"preprocess.outcome_view": "raw"})
        terms = model.fit(x, outcome(kind, slope * (x[:, 0] + x[:, 1]), rng)).equation_
        tables.append(terms.query("term in ['feature', 'covariate']"))
    terms = pd.concat(tables)
    truth = slope * terms.feature.isin(["x1", "x2"])
    covered = (terms.low <= truth) & (truth <= terms.high)
    assert covered.groupby(terms.term).mean().min() >= 0.9
    assert not slope or (terms.low[terms.feature == "x1"] > 0).sum() >= 10


def test_the_level_gives_the_stated_bound():
    assert 0.09 < choice._LEVEL * (1 - np.log(choice._LEVEL)) <= FALSE_DISCOVERIES


def test_auto_finds_shifted_features_and_says_how():
    x, y = np.random.default_rng(50).normal(size=(200, 2000)), np.arange(200) % 2
    x[:, :10] += 0.8 * y[:, None]
    model = panel("auto").fit(x, y)
    assert len(model.panel_) >= 5
    assert np.mean(np.array(model.panel_) >= 10) <= 0.15
    methods = " ".join(panel_cards.methods_sentences(model._ensemble))
    assert "false discovery rate by 10%" in methods
    assert f"at most {choice._LEVEL} k / m" in methods


@pytest.mark.sampled
@pytest.mark.parametrize("blocks", [None, {"a": range(100), "b": range(100, 200)}])
def test_auto_keeps_the_full_model_on_noise(blocks, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(60, 200)), np.arange(60) % 2
    with pytest.warns(UserWarning, match="No panel was chosen"):
        panel("auto", blocks=blocks).fit(x, y).save(tmp_path)
    model = RPVBNNClassifier.load(tmp_path)
    assert (model.panel_, model.equation_) == ([], None)
    full = panel(None, blocks=blocks).fit(x, y)
    np.testing.assert_array_equal(model.predict_proba(x), full.predict_proba(x))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_large_module_lets_no_lucky_feature_into_an_auto_panel(kind):
    """A list at the usual false discovery rate would hold lucky ones, and each of those adds."""
    shares = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, shared = rng.normal(size=(150, 1500)), rng.normal(size=150)
        x[:, :400] = shared[:, None] + x[:, :400] / 5
        chosen = panel("auto", kind).fit(x, outcome(kind, 1.5 * shared, rng)).panel_
        shares.append(np.mean(np.array(chosen) >= 400))
    assert np.mean(shares) <= FALSE_DISCOVERIES


def test_an_unadjusted_panel_is_the_start_of_a_lasso_path():
    """The members of a version 2 sweep were trained on such panels."""
    from sklearn.linear_model import lars_path

    rng = np.random.default_rng(0)
    x = stats.zscore(rng.uniform(size=(80, 30)))
    y = x[:, :6].sum(1) + rng.normal(size=80)
    settings = LEAST | {"preprocess.panel_adjusted": False, "preprocess.outcome_view": "raw"}
    model = panel(4, RPVBNNRegressor).set_params(settings=settings).fit(x, y)
    assert model.panel_ == list(lars_path(x, y - y.mean(), max_iter=4)[1])
    assert model.equation_ is None
