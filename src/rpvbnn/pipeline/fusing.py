"""Joins the models of a table's sets of blocks into one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from rpvbnn.arrays import Floats, Mask
from rpvbnn.methods import features_add
from rpvbnn.model.blocks import BlockModel
from rpvbnn.model.ensemble import Ensemble, Rows
from rpvbnn.model.findings import Findings
from rpvbnn.model.fusion import Fusion
from rpvbnn.model.unusual import Reference
from rpvbnn.outcomes.base import Outcome
from rpvbnn.pipeline.block_scores import block_scores
from rpvbnn.pipeline.influence import effects_of
from rpvbnn.pipeline.members import padded
from rpvbnn.training.problem import Problem


def fuse(
    problem: Problem, parts: Mapping[str, Ensemble], held_out: Mapping[str, Floats]
) -> BlockModel:
    """`parts` are the models of the problem's `block_sets`, and `held_out` predicts their rows."""
    model = _fused(problem, parts)
    fusion, outcome = model.fusion, model.outcome
    if model.held_out is None:
        fusion = replace(fusion, held_out=_on_all_rows(problem, fusion.fitted, held_out.values()))
        outcome = replace(
            outcome, held_out=problem.held_out(problem.likelihood.guess(problem.rows))
        )
    model = replace(model, scores=block_scores(fusion, outcome))
    if model.held_out is None and model.likelihood.relative:  # which needs one baseline hazard
        predictive = model.predict(Rows(problem.encoded)).predictive
        likelihood = model.likelihood.calibrated(predictive, problem.train.labels)
        model = replace(model, outcome=replace(model.outcome, likelihood=likelihood))
    if not any(part.for_batches for part in parts.values()):
        return model
    aligned = _fused(problem, {name: part.for_batches or part for name, part in parts.items()})
    return replace(model, for_batches=replace(aligned, parts={}))


def _fused(problem: Problem, parts: Mapping[str, Ensemble]) -> BlockModel:
    targets, blocks = problem.targets, [*problem.inputs.blocks]
    sets = [problem.block_sets[name] for name in parts]
    fitted = np.array([np.isin(np.arange(problem.rows), own.rows) for own in sets]).T
    held = [part.held_out for part in parts.values() if part.held_out is not None]
    on_all_rows = partial(_on_all_rows, problem, fitted)
    fusion = Fusion(
        np.array([np.isin(blocks, own.blocks) for own in sets]),
        fitted,
        np.array([_log_bayes_factor(part.findings) for part in parts.values()]),
        targets.folds,
        targets.scoring_weights,
        on_all_rows([one.predictive for one in held]) if held else None,
    )
    outcome = problem.outcome
    signal = None
    if held:
        held_out = problem.held_out(problem.likelihood.guess(problem.rows))
        predictive = fusion.cross_fitted(replace(outcome, held_out=held_out), fitted)
        held_out = replace(held_out, predictive=predictive)
        if plain := [one.covariates_only for one in held if one.covariates_only is not None]:
            largest = (fitted * fitted.sum(0)).argmax(1)  # the part with the most rows
            by_row = on_all_rows(plain)[largest, np.arange(problem.rows)]
            held_out = replace(held_out, covariates_only=by_row)
        likelihood = outcome.likelihood.calibrated(predictive, held_out.labels)
        outcome = replace(outcome, likelihood=likelihood, held_out=held_out)
        signal = features_add(problem, held_out)
    elif all(part.findings.signal_found is not None for part in parts.values()):
        log_factor = logsumexp(fusion.log_factors) - np.log(len(parts))
        signal = bool(log_factor > np.log(problem.settings.weighting.signal_odds or 1))
    findings = replace(_findings(problem, parts, fusion, outcome), signal_found=signal)
    reference = Reference(problem.condensed[0])
    given = problem.settings, outcome, problem.inputs, (), (), findings, reference
    return BlockModel(*given, parts=parts, fusion=fusion)


def _on_all_rows(problem: Problem, fitted: Mask, predictives: Iterable[Floats]) -> Floats:
    """Stack each part's predictive of its own rows to (parts, rows, k), with guesses between."""
    found = np.stack([problem.likelihood.guess(problem.rows)] * fitted.shape[1])
    found[fitted.T] = np.vstack([*predictives])
    return found


def _log_bayes_factor(findings: Findings) -> float:
    """The mean evidence of the first stage, against that without features."""
    members = findings.members[~findings.members["diverged"]]
    elbos = members["elbo"][members["stage"] == members["stage"].min()]
    return float(logsumexp(elbos) - np.log(len(elbos)) - (findings.null_elbo or 0))


def _findings(
    problem: Problem, parts: Mapping[str, Ensemble], fusion: Fusion, outcome: Outcome
) -> Findings:
    """Combine the parts' findings as for a sample with every block. The dimension is the main's."""
    weights = fusion.weights(outcome, np.ones(len(parts), dtype=bool)) + 1e-9
    names = pd.Index(problem.inputs.schema.names)
    effects = effects_of(
        problem, np.zeros((problem.likelihood.outputs, len(problem.inputs.unused)))
    )
    importances, stability, voters = np.zeros((3, len(names)))
    tables = []
    for (name, part), weight in zip(parts.items(), weights, strict=True):
        assert part.profile is not None
        assert part.findings.effects is not None
        own, places = part.findings, names.get_indexer(pd.Index(part.schema.names))
        # A part's own importances sum to 1, however little it moves its outputs.
        importances[places] += weight * np.linalg.norm(part.profile.deviation) * own.importances
        effects.slopes[places] += weight * part.findings.effects.slopes
        stability[places] += weight * np.nan_to_num(own.stability)
        voters[places] += weight * np.isfinite(own.stability)
        share = own.members["weight"] * weight / weights.sum()
        tables.append(own.members.assign(weight=share, blocks=name))
    return replace(
        [*parts.values()][weights.argmax()].findings,
        members=pd.concat(tables, ignore_index=True),
        curves=padded([curve for part in parts.values() for curve in part.findings.curves]),
        importances=importances / (importances.sum() or 1),
        stability=stability / np.where(voters > 0, voters, np.nan),
        baseline=problem.baseline,
        effects=effects,
        notes=problem.notes,
    )
