"""The one way to fit a model, which the estimators, the commands and the sweeps all take."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.data.dataset import Dataset
from rpvbnn.data.preparation import condense
from rpvbnn.errors import InputError
from rpvbnn.methods import method_of
from rpvbnn.methods.base import Average
from rpvbnn.methods.grid import check_dim
from rpvbnn.model.ensemble import Ensemble, Rows
from rpvbnn.model.findings import FALSE_DISCOVERIES, Findings
from rpvbnn.model.fingerprints import Fingerprints
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.model.profile import Profile
from rpvbnn.model.samples import Training, characteristics, missing_cells, software
from rpvbnn.model.unusual import Reference
from rpvbnn.outcomes.base import Choices
from rpvbnn.pipeline.block_scores import cross_validated
from rpvbnn.pipeline.comparators import with_comparators
from rpvbnn.pipeline.fusing import fuse
from rpvbnn.pipeline.influence import Influence, stand_ins
from rpvbnn.pipeline.members import components_of, padded, table_of
from rpvbnn.pipeline.panel.blocks import networks_without, with_block_terms
from rpvbnn.pipeline.panel.choice import choose_panels
from rpvbnn.pipeline.panel.equation import with_equation
from rpvbnn.pipeline.reweighing import check_weighting, reweighed
from rpvbnn.settings import Settings
from rpvbnn.threads import small_matrices
from rpvbnn.training.checks import announce, check_parts
from rpvbnn.training.gate import is_stock
from rpvbnn.training.problem import ALIGNED, Problem
from rpvbnn.training.runner import MemoryRunner, Runner, resolve_ties

# The lightest members are left out of the model, up to this much weight in all.
_NEGLIGIBLE_WEIGHT = 1e-4
# Stability and flags need folds. Without any, members and rows are split into this many parts.
_PARTS = 5
_PROFILED_ROWS = 500  # at most, of those that have no held-out predictions
# Up to this size, no product of matrices is worth a second thread.
_FEW_ROWS = 500
_FEW_CELLS = 4_000_000
_NO_PANEL = (
    "No panel was chosen, as no feature is supported at a false discovery rate of "
    f"{FALSE_DISCOVERIES:.0%}. The model keeps all features."
)


def prepare(
    train: Dataset,
    settings: Settings,
    choices: Choices = Choices(),
    validation: Dataset | None = None,
) -> Problem:
    """Prepare the training rows as the chosen method needs them, and choose any panel."""
    problem = method_of(settings).prepare(train, settings, choices, validation)
    if settings.preprocess.panel:
        search = choose_panels(problem)
        if search.is_empty:
            whole = settings.override({"preprocess.panel": None})
            problem = prepare(train, whole, choices, validation)
            problem.notes = problem.notes | {"panel": _NO_PANEL}
        problem.panel_search = search
    return problem


def search(problem: Problem, dim: int | None = None, replicate: int = 0) -> list[Member]:
    """List the members of stage 1, as `Method.search` does, for every set of blocks."""
    if dim is not None:
        check_dim(problem, "projection.dim", dim)
    return [
        replace(member, blocks=part.block_set)
        for part in problem.parts
        for member in method_of(part.settings).search(
            part, dim and min(dim, part.features), replicate
        )
    ]


def check(problem: Problem, members: Sequence[Member]) -> list[str]:
    """Raise if these members cannot be trained. Returns what the user should be told."""
    notes = []
    for part in problem.parts:
        own = [member for member in members if member.blocks == part.block_set]
        check_weighting(part)
        notes += check_parts(part, own, method_of(part.settings).check(part, own))
    return notes


def fit_in_memory(problem: Problem, *, progress: bool = False, compared: bool = False) -> Ensemble:
    """Fit in this process. A model that may be saved and validated should be `compared`."""
    members = search(problem)
    announce(check(problem, members))
    is_small = problem.rows <= _FEW_ROWS and math.prod(problem.encoded.shape) <= _FEW_CELLS
    with small_matrices() if is_small and is_stock(problem) else nullcontext():
        model = fit_ensemble(problem, members, MemoryRunner(problem, progress=progress))
        return with_comparators(model, problem) if compared else model


def fit_ensemble(problem: Problem, members: Sequence[Member], runner: Runner) -> Ensemble:
    """Fit a model from these members of stage 1. With blocks, fit one for each set, and fuse."""
    models = {}
    held_out = {}
    for part in problem.parts:
        own = [member for member in members if member.blocks == part.block_set]
        train = partial(_train, part, runner)
        average = method_of(part.settings).fit(part, own, train)
        if average.held_out is not None:
            held_out[part.block_set] = average.held_out.predictive
        elif part is not problem:
            held_out[part.block_set] = cross_validated(part, average.stages[-1], train)
        models[part.block_set] = _with_aligned(part, own, average, runner)
        if part is not problem:
            part.tables.release()
    model = models[""] if "" in models else fuse(problem, models, held_out)
    return replace(model, training=_training(problem, model))


def _training(problem: Problem, model: Ensemble) -> Training:
    labels, groups, inputs = problem.train.labels, problem.targets.groups, problem.inputs
    missing = missing_cells(inputs, problem.encoded)
    return Training(
        rows=problem.rows,
        groups=len(np.unique(groups)),
        batches=0 if problem.batches is None else len(np.unique(problem.batches)),
        outcomes=problem.outcome.describe(labels),
        missing_cells=int(missing.sum()),
        incomplete_rows=int(np.count_nonzero(missing)),
        limit_cells=inputs.limit_cells,
        class_weights=problem.weighs_classes,
        software=software(),
        method=" ".join(filter(None, method_of(problem.settings).describe(model.main))),
        table=characteristics(problem.outcome, inputs, problem.encoded, labels, groups),
    )


def _train(
    problem: Problem, runner: Runner, variant: Problem, members: Sequence[Member]
) -> list[MemberResult]:
    """Train members on a variant of the problem. This is the `Train` that a method gets."""
    if variant.settings != problem.variant(variant.name).settings:
        raise InputError(
            "method: `train` cannot change the settings, which all members of a run share. "
            "Pass it the problem that `fit` was given."
        )
    place: dict[str, Any] = {"variant": variant.name, "blocks": problem.block_set}
    results = runner.run([replace(member, **place) for member in members])
    results = resolve_ties(variant, results, runner.load)
    return sorted(results, key=lambda result: result.member.order)


def _with_aligned(
    problem: Problem, members: Sequence[Member], average: Average, runner: Runner
) -> Ensemble:
    """Build the model, and with batches run the method again on aligned rows."""
    model = _assemble(problem, average, runner)
    if not problem.aligned_batches:
        return model
    problem.tables.release()
    aligned = problem.variant(ALIGNED)
    tried = {replace(result.member, fold=None) for result in average.stages[0].results}
    finished = [member for member in members if replace(member, fold=None) in tried]
    again = method_of(problem.settings).fit(aligned, finished, partial(_train, problem, runner))
    return replace(model, for_batches=_assemble(aligned, again, runner))


def _assemble(problem: Problem, average: Average, runner: Runner) -> Ensemble:
    """Build the model, loading only the networks that carry weight."""
    average = reweighed(problem, average, runner.load)
    kept = average.stages[-1].heaviest(_NEGLIGIBLE_WEIGHT)
    parts = [dict(list(kept.items())[i::_PARTS]) for i in range(min(_PARTS, len(kept)))]
    teams = average.teams or parts
    networks = {member: runner.load(member) for member in set(kept).union(*teams)}
    influence = Influence(problem, networks, kept, teams)
    importances = influence.importances(kept)
    findings = Findings(
        dimension=average.dimension,
        neighborhood=average.neighborhood or average.dimension.interval,
        null_elbo=average.null_elbo or problem.targets.null_evidence,
        members=pd.concat([table_of(stage) for stage in average.stages], ignore_index=True),
        curves=padded([result.curve for stage in average.stages for result in stage.results]),
        importances=importances,
        stability=influence.stability(),
        weighted_by=average.weighted_by,
        signal_found=average.signal_found,
        baseline=problem.baseline,
        effects=influence.effects(),
        panel=problem.panel_search,
        notes=problem.notes,
        stand_ins=stand_ins(problem, importances),
    )
    preparations, components = components_of(
        kept, networks.__getitem__, influence.preparations.__getitem__
    )
    outcome = replace(problem.outcome, held_out=average.held_out)
    panel = problem.tables.panels and tuple(problem.tables.panels[None])
    model = Ensemble(problem.settings, outcome, problem.inputs, preparations, components, findings)
    model = with_equation(problem, replace(model, panel=panel or None))
    if panel and model.equation is None:
        without = partial(networks_without, problem, teams, networks)
        model = with_block_terms(problem, model, without)
    return _calibrated(problem, model)


def _calibrated(problem: Problem, model: Ensemble) -> Ensemble:
    """Calibrate the model's likelihood, and add what it needs to judge new rows."""
    inputs, columns = model.needed
    x = problem.encoded if model.panel is None else problem.encoded[:, columns]
    likelihood, labels, targets = model.likelihood, problem.train.labels, problem.targets
    rows = np.arange(problem.rows)
    if model.held_out is not None:
        predictive = model.held_out.predictive
        likelihood = likelihood.calibrated(predictive, labels)
    else:
        rows = rows if likelihood.needs_calibration else rows[:: 1 + len(rows) // _PROFILED_ROWS]
        own = model.predict(Rows(x[rows]))
        predictive = own.predictive
        likelihood = likelihood.calibrated_in_sample(predictive, own.epistemic, labels[rows])
    outputs, regressands = likelihood.location(predictive), likelihood.regressands(targets.labels)
    condensed = (
        problem.condensed if model.panel is None else condense(x, inputs, model.panel_values)
    )
    folds = targets.folds if targets.folds.any() else targets.groups % _PARTS
    return replace(
        model,
        outcome=replace(model.outcome, likelihood=likelihood),
        reference=Reference.learn(x, condensed, folds, problem.train.strata),
        profile=Profile.learn(outputs, regressands[rows], problem.adjusters[rows]),
        fingerprints=None if problem.name else Fingerprints.learn(condensed[1], targets.groups),
    )
