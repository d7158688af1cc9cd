"""Drops the candidates that are hopeless on each of the first two folds, before the other folds.

Two folds are needed to keep held-out predictions honest: each of them is predicted only by the
candidates that the other one kept, so its own labels choose nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rpvbnn.likelihoods.base import Targets
from rpvbnn.methods.guided import constants
from rpvbnn.methods.guided.ranking import SCALE_LOG_PRIOR, Candidate, at_scales, candidate_of
from rpvbnn.methods.weights import log_prior_over
from rpvbnn.model.members import MemberResult
from rpvbnn.settings import WeightingSettings

TRIAL_FOLDS = (0, 1)


def kept_by_fold(
    results: Sequence[MemberResult], targets: Targets, settings: WeightingSettings
) -> dict[int, set[Candidate]]:
    """For each trial fold, the candidates that are not hopeless on it.

    It is empty if no fold would be spared, or if no candidate has finished both trials.
    """
    sound = {result.member: result for result in results if not result.diverged}
    candidates = [
        candidate
        for candidate in dict.fromkeys(replace(member, fold=None) for member in sound)
        if all(replace(candidate, fold=fold) in sound for fold in TRIAL_FOLDS)
    ]
    if targets.folds.max() in TRIAL_FOLDS or not candidates:
        return {}
    likelihood = targets.likelihood
    prior = log_prior_over([candidate.dim for candidate in candidates], settings.prior)
    kept = {}
    for fold in TRIAL_FOLDS:
        rows = targets.folds == fold
        weights = targets.scoring_weights[rows]
        outputs = (np.asarray(sound[replace(one, fold=fold)].held_out) for one in candidates)
        tried = (at_scales(z, constants.SCALES, likelihood) for z in outputs)
        sums = [targets.log_scores(own, rows) @ weights for own in tried]
        totals = likelihood.pooled(np.array(sums), float(weights.sum()))  # (candidates, scales)
        scores = (totals + SCALE_LOG_PRIOR).max(1) + prior / constants.TEMPERING
        hopeless = scores < np.nanmax(scores) - constants.HOPELESS
        kept[fold] = {candidate_of(candidates[i]) for i in np.flatnonzero(~hopeless)}
    return kept
