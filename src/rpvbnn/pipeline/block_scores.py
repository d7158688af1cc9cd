"""What each block tells alone, and what is lost without it, on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from rpvbnn.arrays import Floats
from rpvbnn.methods.base import Stage, Train
from rpvbnn.methods.weights import elbo_weights
from rpvbnn.model.blocks import SCORE_COLUMNS
from rpvbnn.model.fusion import Fusion
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.outcomes.base import Outcome, Scored
from rpvbnn.outcomes.scores import differences, score_intervals
from rpvbnn.training.problem import FOLDS, Problem


def block_scores(fusion: Fusion, outcome: Outcome) -> Floats:
    """Score each block on the training rows that have it. Shape (blocks, `SCORE_COLUMNS`).

    Both arguments need their held-out predictions. A block without a model of its own gets NaN.
    """
    scores = np.full((fusion.sets.shape[1], len(SCORE_COLUMNS)), np.nan)
    for part in np.flatnonzero(fusion.sets.sum(1) == 1).tolist():
        block = int(fusion.sets[part].argmax())
        scores[block] = _scores_of(fusion, outcome, block, part)
    return scores


def cross_validated(problem: Problem, last: Stage, train: Train) -> Floats:
    """Predict each row (rows, k) unseen, for a method that holds none out. It shapes no model.

    Each fold is predicted by one member of each family, in the main view and at the `last` stage's
    largest dimension. They are fitted without the fold, and weighted by their own ELBOs.
    """
    largest = max((result.member for result in last.results), key=lambda member: member.dim)
    folds = problem.targets.folds
    members = [
        Member(largest.stage, family, largest.dim, 0, fold, problem.main_view)
        for family in problem.families
        for fold in range(folds.max() + 1)
    ]
    results = [result for result in train(problem.variant(FOLDS), members) if not result.diverged]
    predictive = problem.likelihood.guess(problem.rows)
    for fold in {result.member.fold for result in results}:
        team = [result for result in results if result.member.fold == fold]
        predictive[folds == fold] = _averaged(problem, team)
    return predictive


def _averaged(problem: Problem, team: Sequence[MemberResult]) -> Floats:
    outputs = torch.tensor(np.array([result.held_out for result in team]), dtype=torch.float64)
    each = problem.likelihood.predictive(outputs).mean(1).numpy()  # (members, rows, k)
    return np.tensordot(elbo_weights(team, None), each, 1)


def _scores_of(fusion: Fusion, outcome: Outcome, block: int, part: int) -> Floats:
    scored = Scored.held_out(outcome)
    assert scored is not None
    joint = fusion.sets.sum(1) > 1
    others = fusion.fitted & ~fusion.sets[:, block]
    # If the other blocks have no joint fit, its lack would pass for a loss of this block.
    unfair = (others.sum(1) > 1) & ~(others & joint).any(1)
    everything = fusion.fitted & ~(unfair[:, None] & joint)
    alone = fusion.fitted & (np.arange(len(joint)) == part)
    by_alone, by_all, by_others = (
        replace(scored, predictive=fusion.cross_fitted(outcome, choices), calls=None).take(
            fusion.fitted[:, part]
        )
        for choices in (alone, everything, others)
    )
    tables = score_intervals(by_alone), differences(by_all, by_others)
    return np.concatenate([table.reindex([outcome.headline]).to_numpy()[0] for table in tables])
