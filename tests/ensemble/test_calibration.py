import numpy as np
import pytest

from rpvbnn import InputError
from rpvbnn.ensemble.calibration import prediction_sets


def test_conformal_sets_cover_even_when_the_model_is_overconfident():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(4), 40_000)
    labels = (rng.random((len(truth), 1)) > truth.cumsum(1)).sum(1)
    claimed = truth**4 / (truth**4).sum(1, keepdims=True)
    rows = np.arange(20_000)
    held_out = claimed[20_000:][rows, labels[20_000:]]
    conformal = prediction_sets(claimed[:20_000], held_out, 0.1)[rows, labels[:20_000]]
    credible = prediction_sets(claimed[:20_000], None, 0.1)[rows, labels[:20_000]]
    assert conformal.mean() == pytest.approx(0.9, abs=0.01)
    assert credible.mean() < 0.8


def test_too_few_held_out_rows_give_every_class():
    assert prediction_sets(np.array([[0.99, 0.01]]), np.full(8, 0.9), 0.1).all()


def test_a_set_is_never_empty():
    sets = prediction_sets(np.array([[0.6, 0.4]]), np.full(50, 0.9), 0.1)
    assert sets.tolist() == [[True, False]]


def test_credible_sets_stop_at_the_mass_asked_for():
    sets = prediction_sets(np.array([[0.05, 0.7, 0.25], [0.95, 0.03, 0.02]]), None, 0.1)
    assert sets.tolist() == [[False, True, True], [True, False, False]]


@pytest.mark.parametrize("alpha", [0, 1, 10])
def test_alpha_is_checked(alpha):
    with pytest.raises(InputError, match="alpha"):
        prediction_sets(np.array([[0.5, 0.5]]), None, alpha)
