import numpy as np
import pytest

from rpvbnn import InputError
from rpvbnn.ensemble.members import Member, MemberResult
from rpvbnn.ensemble.weighing import Targets, inherit, weigh
from rpvbnn.network.elbo import Elbo

RNG = np.random.default_rng(0)
TRUE_LOGITS = RNG.normal(0, 2, 3000)
LABELS = (RNG.random(3000) < 1 / (1 + np.exp(-TRUE_LOGITS))).astype(np.int64)
TARGETS = Targets(LABELS, np.ones(3000, dtype=np.float32), RNG.integers(3, size=3000))


def result(member, elbo=-1.0, held_out=None):
    return MemberResult(member, Elbo(elbo, 0, 0.1, 8), np.empty((0, 3)), held_out)


def candidate(family, dim, logits):
    both = np.stack([0 * logits, logits], axis=1).astype(np.float32)
    return [
        result(Member(1, family, dim, 0, fold), held_out=both[None, TARGETS.folds == fold])
        for fold in range(3)
    ]


def test_an_overconfident_truth_wins_and_is_cooled():
    noise = candidate("noise", 1, RNG.normal(size=3000))
    weighing = weigh(noise + candidate("truth", 4, 4 * TRUE_LOGITS), "held_out", TARGETS)
    assert weighing.weights[3:].sum() == pytest.approx(1)
    assert weighing.scales[3] == pytest.approx(0.25, rel=0.15)
    assert weighing.best_dim == 4
    np.testing.assert_allclose(weighing.held_out[:, 1], 1 / (1 + np.exp(-TRUE_LOGITS)), atol=0.05)


def test_equal_candidates_share_by_family_and_the_smaller_dimension_is_best():
    results = [r for kind in (("a", 2), ("a", 3), ("b", 9)) for r in candidate(*kind, TRUE_LOGITS)]
    first = weigh(results, "held_out", TARGETS)
    np.testing.assert_allclose(first.weights.reshape(3, 3).sum(1), [0.25, 0.25, 0.5])
    assert first.best_dim == 2
    refits = [result(Member(2, "a", 2)), *(result(Member(2, "b", 9, r)) for r in range(2))]
    np.testing.assert_allclose(inherit(refits, first).weights, [1 / 3, 1 / 3, 1 / 3])


def test_a_candidate_without_all_its_folds_has_no_weight():
    results = candidate("whole", 1, TRUE_LOGITS / 9) + candidate("cut", 2, TRUE_LOGITS)[:2]
    np.testing.assert_allclose(weigh(results, "held_out", TARGETS).weights, [1 / 3] * 3 + [0] * 2)


@pytest.mark.parametrize(("weighting", "first"), [("elbo", 0.75), ("equal", 0.5)])
def test_a_diverged_member_has_no_weight(weighting, first):
    elbos = enumerate([np.log(3), np.nan, 0], start=1)
    weighing = weigh([result(Member(1, "a", d), elbo) for d, elbo in elbos], weighting, TARGETS)
    np.testing.assert_allclose(weighing.weights, [first, 0, 1 - first])


def test_all_members_diverged():
    with pytest.raises(InputError, match=r"Lower trainer\.lr"):
        weigh([result(Member(1, "a", 1), np.nan)], "elbo", TARGETS)
