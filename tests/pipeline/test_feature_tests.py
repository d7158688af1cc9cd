"""Each feature's own test, against statsmodels and SciPy, and in tables built to mislead it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from rpvbnn.data.dataset import Dataset
from rpvbnn.pipeline.feature_tests import feature_tests
from rpvbnn.pipeline.fit import prepare
from rpvbnn.presets import method_settings
from tests.estimators.conftest import linear

ROWS = 60
case = np.arange(ROWS) % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def results(x, y, covariates=(), **design):
    """The last column of effect sizes, the p-values, and the name of the scale."""
    settings = method_settings("guided", {"preprocess.covariates": list(covariates)})
    sizes, p_values, scale = feature_tests(prepare(Dataset(x, y, **design), settings))
    return sizes[:, -1], p_values, scale


def discoveries(p_values):
    found = np.zeros(len(p_values), dtype=bool)
    known = ~np.isnan(p_values)
    found[known] = stats.false_discovery_control(p_values[known]) < 0.05
    return found


def test_only_measured_cells_count(rng):
    x = rng.uniform(size=(ROWS, 8)) + 0.3 * case[:, None]
    x[rng.random(x.shape) < 0.4] = np.nan
    sizes, p_values, scale = results(x, case)
    wanted = stats.ttest_ind(x[case == 1], x[case == 0], nan_policy="omit")
    counts = [(~np.isnan(x[case == c])).sum(0) for c in (0, 1)]
    np.testing.assert_allclose(p_values, wanted.pvalue, rtol=1e-4)
    np.testing.assert_allclose(
        sizes, wanted.statistic * np.sqrt(1 / counts[0] + 1 / counts[1]), 1e-4
    )
    assert scale == "values as given"


def test_pairs_get_the_paired_t_test(rng):
    patients = np.arange(ROWS) // 2
    x = rng.uniform(0, 9, (30, 8))[patients] + rng.uniform(size=(ROWS, 8)) + 0.1 * case[:, None]
    wanted = stats.ttest_rel(x[case == 1], x[case == 0]).pvalue
    np.testing.assert_allclose(results(x, case, groups=patients)[1], wanted, rtol=1e-3)


def test_replicates_get_the_t_test_of_their_means(rng):
    patients = np.arange(ROWS) // 3
    x = rng.uniform(size=(20, 8))[patients] + rng.uniform(0, 0.3, (ROWS, 8))
    means = x.reshape(20, 3, 8).mean(1)
    wanted = stats.ttest_ind(means[1::2], means[::2]).pvalue
    np.testing.assert_allclose(results(x, patients % 2, groups=patients)[1], wanted, rtol=1e-3)


@pytest.mark.parametrize("outcome", ["two classes", "three classes", "number"])
def test_batches_and_covariates_are_adjusted_for_as_by_least_squares(outcome, rng):
    site, age = np.arange(ROWS) // 20, rng.uniform(-1, 1, ROWS)
    y = age + site / 2 + rng.uniform(-2, 2, ROWS)
    if outcome != "number":
        y = pd.qcut(y, 2 if outcome == "two classes" else 3, labels=False).astype(str)
    x = pd.DataFrame(rng.uniform(size=(ROWS, 5)) + (site / 3 + age)[:, None]).add_prefix("g")
    x = x.assign(age=age)
    task = "regression" if outcome == "number" else "classification"
    p_values = results(x, y, ["age"], batches=site, task=task)[1]
    table = x.assign(y=y, site=site)
    for at in range(5):
        full, less = (smf.ols(f"g{at} ~ age + C(site){y}", table).fit() for y in (" + y", ""))
        assert p_values[at] == pytest.approx(full.compare_f_test(less)[1], rel=1e-3)


def test_a_constant_is_not_tested(rng):
    means = np.exp(rng.normal(3, 2, 100) + rng.normal(0, 0.7, (ROWS, 100)))
    means[case == 1, :10] *= 20
    x = np.c_[rng.poisson(means), np.zeros((ROWS, 3)), np.full(ROWS, 7)]
    sizes, p_values, _ = results(x, case)
    assert np.isnan(np.c_[sizes, p_values][100:]).all()
    assert discoveries(p_values)[:10].sum() >= 8


@pytest.mark.parametrize("raised", [10, 16])
@pytest.mark.parametrize("dilution", [0, 0.4])
def test_raised_concentrations_do_not_make_the_others_fall(raised, dilution, rng):
    x = np.exp(rng.normal(0, 1.5, 30) + rng.normal(3, 0.5, (ROWS, 30)))
    x *= rng.lognormal(0, dilution, (ROWS, 1))
    x[case == 1, :raised] *= rng.uniform(3, 8, raised)
    _, p_values, scale = results(x, case)
    assert discoveries(p_values)[:raised].all()
    assert discoveries(p_values)[raised:].sum() <= 2
    assert scale == "logarithms relative to the unchanged features"


def test_counts_that_differ_only_in_depth_have_no_discovery(rng):
    found = 0
    for _ in range(10):
        means = np.exp(rng.normal(1, 2, 200) + rng.normal(0, 0.7, (ROWS, 200)))
        x = rng.poisson(means * (rng.lognormal(0, 0.4, ROWS) * (1 + 2 * case))[:, None])
        found += discoveries(results(x, case)[1]).any()
    assert found <= 2


def test_rare_taxa_and_a_rare_class_do_not_meet_by_chance(rng):
    found = 0
    for _ in range(10):
        x = rng.poisson(50, (ROWS, 300)) * (rng.random((ROWS, 300)) < 0.05)
        found += discoveries(results(x, np.arange(ROWS) < 5)[1]).any()
    assert found <= 2


@pytest.mark.parametrize("kind", ["counts", "percentages"])
def test_counts_and_shares_are_normalised_however_even_they_are(kind, rng):
    x = rng.lognormal(5, 0.2, (ROWS, 60))
    x[case == 1, :12] *= 2
    x = rng.poisson(x * (1 + case / 2)[:, None])
    found = discoveries(results(x if kind == "counts" else 100 * x / x.sum(1)[:, None], case)[1])
    assert found[:12].all()
    assert found[12:].sum() <= 2


@pytest.mark.parametrize("coded", [False, True])
def test_a_covariate_may_act_along_a_curve(coded, rng):
    age = rng.integers(5, size=150) - 2.0 if coded else rng.uniform(-2, 2, 150)
    x = pd.DataFrame(rng.normal(size=(150, 20)) + age[:, None] ** 2).add_prefix("g").assign(age=age)
    y = age**2 + rng.normal(size=150)
    assert discoveries(results(x, y, ["age"], task="regression")[1][:20]).sum() <= 1


def test_a_strong_covariate_makes_no_feature_significant(rng):
    x = rng.normal(size=(ROWS, 20))
    x[:, 0] += 2 * case
    effects = linear(covariates=[0]).fit(x, case).feature_effects_
    assert effects.q_value.iloc[0] == effects.p_value.iloc[0] < 1e-4
    np.testing.assert_allclose(
        effects.q_value[1:], stats.false_discovery_control(effects.p_value[1:])
    )
