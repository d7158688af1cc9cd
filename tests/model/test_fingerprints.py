"""A model recognises its training rows, and does not keep them."""

import numpy as np
import pytest

from rpvbnn.model.fingerprints import Fingerprints


@pytest.mark.parametrize("features", [6, 30, 500])
def test_training_rows_match_even_when_rounded_and_new_ones_do_not(features):
    x = np.random.default_rng(0).normal(size=(1100, features))
    prints = Fingerprints.learn(x[:100], np.arange(100))
    assert prints.match(x[90:110].round(3)).tolist() == [True] * 10 + [False] * 10
    assert not prints.match(x[100:]).any()
    assert prints.prints.shape[1] <= min(features // 2, 32)


def test_answers_that_coincide_by_chance_are_not_training_rows():
    x = np.random.default_rng(0).integers(2, size=(400, 8)).astype(float)
    prints = Fingerprints.learn(x[:200], np.arange(200))
    assert not prints.match(x[200:]).any()
    assert prints.match(x[:200]).all()


def test_training_rows_with_a_few_gaps_match_and_new_rows_of_few_factors_do_not():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 60))
    assert Fingerprints.learn(x, np.arange(80)).match(x * (np.arange(60) >= 6)).mean() > 0.9
    x = rng.normal(size=(2080, 4)) @ rng.normal(size=(4, 200))
    assert Fingerprints.learn(x[:80], np.arange(80)).match(x[80:]).mean() < 0.005


def test_a_large_new_table_of_a_small_panel_holds_no_false_match():
    x = np.random.default_rng(0).normal(size=(40_150, 8))
    prints = Fingerprints.learn(x[:150], np.arange(150))
    assert not prints.match(x[150:]).any()
    assert prints.match(x.round(2))[:150].mean() > 0.5
    assert prints.match(x)[:150].all()
