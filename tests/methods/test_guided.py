"""The guided method: its weights from held-out rows, and whole fits."""

import numpy as np
import pytest

from rpvbnn.data.dataset import Dataset
from rpvbnn.data.simulations import simulate
from rpvbnn.likelihoods.base import Targets
from rpvbnn.methods.guided.method import Guided
from rpvbnn.methods.guided.ranking import rank
from rpvbnn.model.findings import Dimension
from rpvbnn.model.members import Member
from rpvbnn.model.tables import held_out_scores
from rpvbnn.outcomes.base import Choices
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, records
from rpvbnn.settings import WeightingSettings
from tests.methods.common import PRIORS, fit_and_score, result

RNG = np.random.default_rng(0)
TRUE_LOGITS = RNG.normal(0, 2, 3000)
LABELS = (RNG.random(3000) < 1 / (1 + np.exp(-TRUE_LOGITS))).astype(np.int64)
TARGETS = Targets(
    Classes.learn(LABELS, Choices()).likelihood,
    LABELS,
    row_weights=np.ones(3000, np.float32),
    folds=RNG.integers(3, size=3000),
    groups=np.arange(3000),
)


def candidate(family, dim, logits):
    both = np.stack([0 * logits, logits], axis=1).astype(np.float32)
    return [
        result(Member(1, family, dim, 0, fold), held_out=both[None, TARGETS.folds == fold])
        for fold in range(3)
    ]


def test_an_overconfident_truth_wins_and_is_cooled():
    noise = candidate("noise", 1, np.random.default_rng(1).normal(size=3000))
    ranking = rank(noise + candidate("truth", 4, 4 * TRUE_LOGITS), TARGETS, WeightingSettings())
    assert ranking.stage.weights[3:].sum() == pytest.approx(1)
    assert ranking.stage.scales[3] == pytest.approx(0.25, rel=0.15)
    assert Dimension.of(ranking.posterior).best == 4
    np.testing.assert_allclose(ranking.held_out[:, 1], 1 / (1 + np.exp(-TRUE_LOGITS)), atol=0.05)


def searched(make_problem, results, paid_for=False, batches=None):
    """What the method finds among these results, and the members that it asked for."""
    problem = make_problem("guided", rows=3000).with_settings({"averaging.refit": False})
    problem.targets, problem.search_is_trained, problem.batches = TARGETS, paid_for, batches
    known, asked = {one.member: one for one in results}, []

    def train(problem, members):
        asked.extend(members)
        return [known[member] for member in members]

    return Guided().fit(problem, list(known), train), asked


def test_a_hopeless_candidate_trains_on_two_folds_only_and_a_sweep_agrees(make_problem):
    results = candidate("noise", 1, TRUE_LOGITS[::-1]) + candidate("truth", 4, TRUE_LOGITS)
    raced, asked = searched(make_problem, results)
    assert [member.fold for member in asked if member.family == "noise"] == [0, 1]
    whole, asked = searched(make_problem, results, paid_for=True)
    assert len(asked) == len(whole.stages[0].results) == 6
    np.testing.assert_array_equal(raced.held_out.predictive, whole.held_out.predictive)
    assert raced.dimension == whole.dimension
    for average in (raced, whole):
        stage = average.stages[0]
        dropped = [one.member.family == "noise" for one in stage.results]
        assert np.isnan(stage.losses).tolist() == dropped


def test_no_candidate_is_dropped_if_there_are_batches(make_problem):
    late = np.where(TARGETS.folds == 2, TRUE_LOGITS, -TRUE_LOGITS / 20)
    results = candidate("late", 1, late) + candidate("truth", 4, TRUE_LOGITS)
    assert len(searched(make_problem, results)[1]) == 5
    assert len(searched(make_problem, results, batches=np.arange(3000) % 2)[1]) == 6


def test_a_trial_folds_own_labels_do_not_choose_what_predicts_it(make_problem):
    """One candidate is hopeless on fold 1 and best on fold 2, so only fold 0 can save it."""
    found = []
    for on_first in (TRUE_LOGITS, -TRUE_LOGITS):
        steady = np.choose(TARGETS.folds, [TRUE_LOGITS, TRUE_LOGITS, -TRUE_LOGITS])
        noisy = TRUE_LOGITS + np.random.default_rng(1).normal(size=3000)
        erratic = np.choose(TARGETS.folds, [on_first, noisy, TRUE_LOGITS])
        average, _ = searched(make_problem, candidate("a", 2, steady) + candidate("b", 2, erratic))
        found.append(average.held_out.predictive[TARGETS.folds == 0])
    np.testing.assert_array_equal(*found)


def test_a_folds_survival_times_do_not_shape_its_own_predictions():
    rng = np.random.default_rng(0)
    risks, folds = rng.normal(size=(3, 90, 1)).astype(np.float32), np.arange(90) % 3
    labels = records(np.ones(90, bool), rng.exponential(np.exp(-risks.sum((0, 2)))))
    likelihood = SurvivalTimes.learn(labels, Choices()).likelihood
    results = [
        result(Member(1, "a", dim, 0, fold), held_out=own[None, folds == fold])
        for dim, own in enumerate(risks, 1)
        for fold in range(3)
    ]
    found = []
    for _ in range(2):
        given = likelihood.encode(labels), np.ones(90, np.float32), folds, np.arange(90)
        found.append(rank(results, Targets(likelihood, *given), WeightingSettings()).held_out)
        labels[folds == 0] = labels[folds == 0][::-1]
    np.testing.assert_array_equal(found[0][folds == 0], found[1][folds == 0])
    assert not np.allclose(found[0][folds == 1], found[1][folds == 1])


def test_equal_candidates_share_by_family_and_their_refits_share_their_weights(make_problem):
    results = [r for kind in (("a", 2), ("a", 3), ("b", 9)) for r in candidate(*kind, TRUE_LOGITS)]
    refits = [result(Member(2, "a", 2)), *(result(Member(2, "b", 9, r)) for r in range(2))]
    problem = make_problem("guided", rows=3000)
    problem.targets = TARGETS
    problem.search_is_trained = True
    trained = iter([results, refits])
    average = Guided().fit(problem, [], lambda problem, members: next(trained))
    first, second = average.stages
    np.testing.assert_allclose(first.weights.reshape(3, 3).sum(1), [0.25, 0.25, 0.5])
    assert average.dimension.best == 2  # the smallest of equals
    np.testing.assert_allclose(second.weights, [1 / 3, 1 / 3, 1 / 3])


def test_a_lead_on_a_few_cohorts_counts_as_that_of_few_rows():
    results = candidate("good", 2, TRUE_LOGITS) + candidate("worse", 2, TRUE_LOGITS + 0.3)

    def log_odds(cohorts):
        weights = rank(results, TARGETS, WeightingSettings(), cohorts).stage.weights
        return np.log(weights[0] / weights[3])

    assert log_odds(None) > 1
    assert log_odds(np.arange(3000)) == pytest.approx(log_odds(None))
    assert log_odds(np.arange(3000) % 3) == pytest.approx(log_odds(None) / (1 + 999 * 0.05))


def test_a_candidate_without_all_its_folds_has_no_weight():
    results = candidate("whole", 1, TRUE_LOGITS / 9) + candidate("cut", 2, TRUE_LOGITS)[:2]
    np.testing.assert_allclose(
        rank(results, TARGETS, WeightingSettings()).stage.weights, [1 / 3] * 3 + [0] * 2
    )


@pytest.mark.parametrize(("prior", "odds"), PRIORS)
def test_a_prior_over_the_dimension_multiplies_the_weights(prior, odds):
    twins = [r for dim in (1, 2, 3) for r in candidate("a", dim, TRUE_LOGITS)]
    weights = rank(twins, TARGETS, WeightingSettings(prior=prior)).stage.weights
    np.testing.assert_allclose(weights.reshape(3, 3).sum(1), odds / odds.sum(), rtol=1e-6)


def test_guided_finds_a_few_features_among_many():
    x = np.random.default_rng(1).standard_normal((240, 300))
    model, scores = fit_and_score(Dataset(x, x[:, 40] ** 2 + x[:, 250] > 1), "guided")
    findings = model.findings
    assert scores["accuracy"] > 0.9
    assert findings.signal_found
    assert findings.dimension.interval[0] <= 2 <= findings.dimension.interval[1] <= 6
    assert set(np.argsort(-findings.importances)[:2]) == {40, 250}
    assert findings.stability[[40, 250]].min() > 0.5
    assert np.median(findings.stability) == 0


@pytest.mark.parametrize("screen", [None, 20])
def test_guided_is_not_fooled_by_random_labels(screen):
    rng = np.random.default_rng(0)
    data = Dataset(rng.standard_normal((140, 1000)), rng.integers(2, size=140))
    model, scores = fit_and_score(
        data, "guided", {"trainer.max_epochs": 60, "preprocess.screen": screen}
    )
    assert model.findings.signal_found is False
    assert scores["log_loss"] < (0.75 if screen else 0.72)
    assert held_out_scores(model).log_loss[0] > 0.68


@pytest.mark.slow
def test_guided_recovers_simulate_2():
    model, scores = fit_and_score(simulate("simulate2"), "guided")
    top = np.array(model.schema.names)[np.argsort(-model.findings.importances)[:4]]
    assert scores["accuracy"] >= 0.955
    assert 3 <= model.findings.dimension.best <= 6
    assert set(top) == {"x1", "x2", "x3", "x4"}
