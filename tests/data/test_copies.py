import numpy as np
import pytest

from rpvbnn.data.copies import find_copies
from rpvbnn.data.dataset import Dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("noise", [0, 0.05, 0.14, 0.3])
@pytest.mark.parametrize("unlogged", [False, True])
def test_replicates_are_found(noise, unlogged, rng):
    subjects = np.r_[np.arange(30), np.arange(20), np.arange(5)]
    x = rng.normal(size=(30, 300))[subjects] + noise * rng.normal(size=(55, 300))
    x = np.exp(x + rng.normal(0, 2, 300)) if unlogged else x
    assert find_copies(Dataset(x, subjects % 2)).tolist() == subjects.tolist()


def test_unrelated_rows_and_tight_classes_are_no_copies(rng):
    y, x = np.arange(40) % 8, rng.normal(size=(40, 300))
    assert find_copies(Dataset(x, y)) is None
    assert find_copies(Dataset(x + 10 * rng.normal(size=(8, 300))[y], y)) is None


def test_exact_copies_are_found_among_few_features_unless_they_have_few_values(rng):
    x, y = np.tile(rng.normal(size=(30, 8)), (2, 1)), np.arange(60) % 2
    assert find_copies(Dataset(x, y)).tolist() == [*range(30)] * 2
    assert find_copies(Dataset(x.round(), y)) is None
