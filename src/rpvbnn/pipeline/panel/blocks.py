"""Measures what each block adds to a panel, by putting its features at their means."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from rpvbnn.arrays import Floats, Ints, Mask, Reals
from rpvbnn.methods.base import Team
from rpvbnn.model.block_terms import BlockTerms
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.members import FittedMember, Member
from rpvbnn.model.mixture import Mixture
from rpvbnn.outcomes.base import Scored
from rpvbnn.pipeline.block_scores import alone_and_lost
from rpvbnn.pipeline.members import components_of
from rpvbnn.training.problem import Problem

# From the blocks that are absent, each row's predictive (rows, k) by the fit without its fold.
Without = Callable[[Mask], Floats]


def with_block_terms(problem: Problem, model: Ensemble, without: Without) -> Ensemble:
    """Score each block by leaving out the others, and then itself. Nothing is refitted."""
    if not problem.inputs.blocks or (scored := Scored.held_out(model.outcome)) is None:
        return model
    present = problem.inputs.present(problem.encoded)
    location = problem.likelihood.location
    whole = without(np.zeros(present.shape[1], dtype=bool))
    terms, scores = [], []
    for own, has in zip(np.eye(present.shape[1], dtype=bool), present.T, strict=True):
        by_others = without(own)
        terms.append(location(scored.predictive) - location(by_others))
        scores.append(alone_and_lost(scored, [without(~own), whole, by_others], has))
    return replace(model, block_terms=BlockTerms(np.array(terms), present, np.array(scores)))


def means_for(problem: Problem, x: Reals, columns: Ints, absent: Mask) -> torch.Tensor:
    """Put the `absent` blocks at their means, in scaled rows of these encoded columns."""
    kept = ~np.isin(problem.inputs.block_of[columns], np.flatnonzero(absent))
    return torch.tensor(x * kept, dtype=torch.float64)


@torch.no_grad()
def networks_without(
    problem: Problem, teams: Sequence[Team], networks: Mapping[Member, FittedMember], absent: Mask
) -> Floats:
    """The `Without` of a panel that has a team of networks for each fold."""
    likelihood = problem.likelihood
    predictive = likelihood.guess(problem.rows)
    for team in teams:
        first = next(iter(team))
        tables = {table.preparation: table for table in map(problem.table, team)}
        preparations, components = components_of(
            team, networks.__getitem__, lambda member: problem.table(member).preparation
        )
        unseen = problem.targets.folds == first.fold
        read = map(tables.__getitem__, preparations)
        views = [means_for(problem, table.x[unseen], table.sources, absent) for table in read]
        architecture = partial(problem.architecture_in, first.stage)
        mixture = Mixture(components, architecture, likelihood, "probabilities", views[0].device)
        total = sum(component.weight for component in components)
        predictive[unseen] = mixture(views)[0].numpy() / total
    return predictive
