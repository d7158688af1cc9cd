"""Measures each input column's importance, stability and direction of effect in a model."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from rpvbnn.arrays import Array, Floats, Ints, some_rows
from rpvbnn.data.preparation import Preparation
from rpvbnn.methods.base import Team
from rpvbnn.model.findings import Effects, Findings
from rpvbnn.model.members import FittedMember, Member
from rpvbnn.nn.architecture import input_gradients, thinned
from rpvbnn.nn.noise import seeded
from rpvbnn.pipeline.feature_tests import feature_tests
from rpvbnn.projections.basis import project_all
from rpvbnn.projections.families import is_linear
from rpvbnn.training.problem import Problem

_TOP_FEATURES = 20
# One of the top features stands in for another that is so correlated, and so much less important.
_STAND_IN_CORRELATION = 0.8
_STAND_IN_RATIO = 10
_CORRELATED_ROWS = 512


class Influence:
    """Measures the slopes of the `model`'s members, and of the separate fits in `teams`."""

    def __init__(
        self,
        problem: Problem,
        networks: Mapping[Member, FittedMember],
        model: Team,
        teams: Sequence[Team],
    ) -> None:
        self._problem = problem
        self._teams = teams
        self._schema = problem.inputs.schema
        self.preparations: dict[Member, Preparation] = {}
        self._sizes: dict[Member, Array] = {}
        self._modules: dict[tuple[int, bool, int], nn.Module] = {}
        self._slopes = np.zeros((problem.likelihood.outputs, len(self._schema.sources)))
        # Each view's table is visited once, as it may be large; the main view stays in memory.
        alike: dict[Any, dict[Member, FittedMember]] = defaultdict(dict)
        everyone = dict.fromkeys(member for team in (*teams, model) for member in team)
        for member in sorted(everyone, key=lambda m: (m.view == problem.main_view, m.view)):
            alike[member.view, member.fold][member] = networks[member]
        for members in alike.values():
            self._measure(members, model)

    def importances(self, team: Team) -> Floats:
        """Return each column's effect on the outputs per standard deviation, summing to 1."""
        total = np.sum([w * scale * self._sizes[m] for m, (w, scale) in team.items()], axis=0)
        return np.divide(total, total.sum() or 1, dtype=np.float64)

    def stability(self) -> Floats:
        """Return the share of teams that rank each feature in their top 20 (or top fifth).

        NaN when there are not two teams to compare.
        """
        features = len(self._schema.names)
        if len(self._teams) < 2:
            return np.full(features, np.nan)
        top = min(_TOP_FEATURES, math.ceil(features / 5))
        rankings = map(self.importances, self._teams)
        return np.mean([(one >= np.sort(one)[-top]) & (one > 0) for one in rankings], axis=0)

    def effects(self) -> Effects:
        return effects_of(self._problem, self._slopes)

    def _measure(self, members: Mapping[Member, FittedMember], model: Team) -> None:
        """Measure the slopes, at their mean weights, of members that share their rows."""
        table = self._problem.table(next(iter(members)))
        scaler = table.preparation.scaler
        units = scaler.deviation * scaler.factor
        sources = self._schema.sources[table.sources]
        x = thinned(torch.from_numpy(table.x))
        projected = project_all((fitted.projection for fitted in members.values()), x)
        mean_gradients = {}
        for (member, fitted), inputs in zip(members.items(), projected, strict=True):
            gradients = self._gradients(member, fitted, inputs)
            sizes = fitted.projection.squared_slopes(x, gradients).sqrt().numpy()
            self.preparations[member] = table.preparation
            self._sizes[member] = np.bincount(sources, sizes * units, len(self._schema.names))
            if member in model:
                weight, scale = model[member]
                mean_gradients[fitted] = weight * scale * (gradients.sum(1) / len(x) ** 0.5)
        if mean_gradients:
            self._slopes[:, table.sources] += _feature_gradients(mean_gradients, len(units)) * units

    def _network(self, member: Member, fitted: FittedMember) -> nn.Module:
        """Built-in networks of one shape take turns in one module, as building it is slow."""
        architecture = self._problem.architecture(member)
        shape = member.stage, is_linear(member.family), fitted.posterior.dim
        if architecture.model.extras or shape not in self._modules:
            self._modules[shape] = architecture.restore(fitted.posterior)
        else:
            fitted.posterior.load_into(self._modules[shape])
        return self._modules[shape]

    def _gradients(self, member: Member, fitted: FittedMember, inputs: Tensor) -> Tensor:
        likelihood = self._problem.likelihood
        network = self._network(member, fitted).to(inputs)
        with seeded(fitted.posterior.seed):
            gradients = input_gradients(
                lambda z: likelihood.contrasts(likelihood.link(network(z))), inputs
            )
        if count := self._problem.covariates:
            # A category's indicators cannot all rise at once, so a slope that way moves nothing.
            centred = inputs[:, -count:] - inputs[:, -count:].mean(0)
            gradients[..., -count:] @= torch.linalg.pinv(centred, rtol=1e-4) @ centred
        return gradients


def effects_of(problem: Problem, slopes: Floats) -> Effects:
    """Put each input column's own test beside a model's slopes (outputs, encoded columns)."""
    sources = problem.inputs.schema.sources
    sizes, p_values, scale = feature_tests(problem)
    # The level that differs most stands for a text column, with a Bonferroni correction.
    ranked = pd.Series(p_values.round(12)).fillna(np.inf)
    columns = ranked.groupby(sources).idxmin().to_numpy()
    tests = np.maximum(np.bincount(sources) - 1, 1)
    slopes = problem.outcome.effect_slopes(slopes.T[columns])
    p_values = (tests * p_values[columns]).clip(max=1)
    return Effects(slopes, sizes[columns], p_values, columns, scale)


def with_slopes(problem: Problem, findings: Findings, slopes: Floats) -> Findings:
    """Give the findings the importances and effects of a linear model's slopes, as above."""
    sizes = np.bincount(problem.inputs.schema.sources, np.linalg.norm(slopes, axis=0))
    importances = np.divide(sizes, sizes.sum() or 1, dtype=np.float64)
    return replace(
        findings,
        importances=importances,
        effects=effects_of(problem, slopes),
        stand_ins=stand_ins(problem, importances),
    )


def stand_ins(problem: Problem, importances: Floats) -> Ints:
    """Return, for each input column, a far more important one that tells the same; or -1."""
    table = problem.tables.whole(problem.main_view)
    sources = problem.inputs.schema.sources[table.sources]
    z = some_rows(table.x, _CORRELATED_ROWS)
    top = np.argsort(-importances[sources], kind="stable")[:_TOP_FEATURES]
    means = z.mean(0)
    sizes = np.sqrt((np.einsum("ij,ij->j", z, z) - len(z) * means**2).clip(1e-12))
    likeness = np.abs((z[:, top] - means[top]).T @ z) / np.outer(sizes[top], sizes)
    likeness *= importances[sources[top], None] > _STAND_IN_RATIO * importances[sources]
    alike = (likeness.max(0) >= _STAND_IN_CORRELATION) & (sizes > 1e-3)
    found = np.full(len(importances), -1)
    found[sources[alike]] = sources[top[likeness.argmax(0)[alike]]]
    return found


def _feature_gradients(gradients: Mapping[FittedMember, Tensor], features: int) -> Floats:
    """Carry members' gradients (k, dim) back to the features at the mean row, and sum them."""
    first = next(iter(gradients.values()))
    with torch.inference_mode(False), torch.enable_grad():
        x = first.new_zeros(len(first), features, requires_grad=True)
        projected = project_all((fitted.projection for fitted in gradients), x)
        pairs = zip(projected, gradients.values(), strict=True)
        total = torch.stack([(inputs * gradient).sum() for inputs, gradient in pairs]).sum()
        return torch.autograd.grad(total, x)[0].double().numpy()
