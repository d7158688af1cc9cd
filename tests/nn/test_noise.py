import math

import numpy as np
import pytest
import torch
from scipy import stats

from rpvbnn.nn import noise
from rpvbnn.nn.noise import standard_normal


def draw(seeds, draws, size, dtype=torch.float64):
    return standard_normal(torch.tensor(seeds, dtype=torch.int32), draws, size, dtype).numpy()


def mix(x):
    """MurmurHash3's finaliser on Python's integers."""
    x = (x ^ x >> 16) * 0x85EBCA6B % 2**32
    x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
    return x ^ x >> 16


def by_definition(seed, number, index):
    radius, angle = divmod(mix(mix(index) ^ mix(seed ^ mix(number))), 1024)
    length = math.sqrt(-2 * math.log((radius + 0.5) / 2**22))
    return length * math.sin(math.pi * ((angle + 0.5) / 1024 - 0.5))


@pytest.mark.parametrize("seed", [0, 12345, 2**31 - 1])
@pytest.mark.parametrize("number", [0, 1, 2**30, 2**31 - 1])
def test_noise_follows_its_definition(seed, number):
    wanted = [by_definition(seed, number, index) for index in range(50)]
    np.testing.assert_allclose(draw([seed], range(number, number + 1), 50)[0, 0], wanted, 1e-12)


def test_the_values_that_saved_models_depend_on_never_change():
    starts = noise.ELBO_DRAWS, noise.PREDICTION_DRAWS, noise.INITIAL_DRAW
    assert starts == (1073741824, 1610612736, 2147483647)
    got = draw([7], range(noise.PREDICTION_DRAWS, noise.PREDICTION_DRAWS + 2), 3)[:, 0]
    pinned = [
        [-1.8624271966, 0.1642195992, 0.4349940146],
        [-1.060459864, 0.2087381214, -0.147554559],
    ]
    np.testing.assert_allclose(got, pinned, atol=1e-9)


def test_noise_is_standard_normal():
    x = draw(range(20), range(50), 1000).ravel()
    for power, wanted, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs((x**power).mean() - wanted) < 4 * math.sqrt(variance / len(x))
    assert stats.kstest(x, "norm").pvalue > 1e-3
    beyond = int((abs(x) > 3.5).sum())
    assert stats.binomtest(beyond, len(x), 2 * stats.norm.sf(3.5)).pvalue > 1e-3


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["draws", "seeds", "parameters"])
@pytest.mark.parametrize("power", [1, 2])
def test_noise_is_uncorrelated_along_every_axis(axis, power):
    x = draw(range(1000, 1064), range(64), 64) ** power
    series = np.moveaxis(x, axis, 0).reshape(64, -1)
    z = np.corrcoef(series)[np.triu_indices(64, 1)] * math.sqrt(series.shape[1])
    assert abs(z).max() < 5
    assert z.std() == pytest.approx(1, abs=0.1)


def test_a_value_depends_on_its_own_coordinates_alone():
    whole = draw([3, 9, 4], range(10), 40)
    np.testing.assert_allclose(draw([9], range(6, 8), 7), whole[6:8, 1:2, :7], rtol=1e-14)
    np.testing.assert_allclose(draw([3, 9, 4], range(10), 40, torch.float32), whole, atol=1e-5)
