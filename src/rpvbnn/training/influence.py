"""How much, how steadily and in which direction each input column moves a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.data.preparation import Preparation
from rpvbnn.ensemble.effects import one_feature_tests
from rpvbnn.ensemble.findings import Effects
from rpvbnn.ensemble.importance import mean_slopes, sensitivities, stability
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.mixture import Component
from rpvbnn.nn.sensitivity import thinned
from rpvbnn.training.problem import Problem

Team = Mapping[Member, Component]


class Influence:
    def __init__(self, problem: Problem, model: Team, teams: Sequence[Team]) -> None:
        """`teams` are separate fits. Each view's table is visited once, as it may be large."""
        self._problem, self._teams, self._schema = problem, teams, problem.inputs.schema
        self.preparations: dict[Member, Preparation] = {}
        self._sizes: dict[Member, NDArray[Any]] = {}
        self._slopes = np.zeros((problem.likelihood.outputs, len(self._schema.sources)))
        everyone = {member: c for team in (*teams, model) for member, c in team.items()}
        alike = defaultdict(list)
        for member in sorted(everyone, key=lambda m: (m.view == problem.main_view, m.view)):
            alike[member.view, member.fold].append(member)
        for members in alike.values():
            self._measure({member: everyone[member] for member in members}, model)

    def importances(self, team: Team) -> NDArray[np.float64]:
        """The effect on the outputs of one standard deviation of each column, summing to 1."""
        total = np.sum([c.weight * c.scale * self._sizes[m] for m, c in team.items()], axis=0)
        return np.divide(total, total.sum() or 1, dtype=np.float64)

    def stability(self) -> NDArray[np.float64]:
        return stability([self.importances(team) for team in self._teams], len(self._schema.names))

    def effects(self) -> Effects:
        problem, sources = self._problem, self._schema.sources
        table = problem.tables.whole(problem.main_view)
        sizes, p_values = (
            a[np.argsort(table.sources)] for a in one_feature_tests(table.x, problem.targets)
        )
        # The level that differs most stands for a text column, and pays for the others.
        columns = pd.Series(p_values.round(12)).groupby(sources).idxmin().to_numpy()
        tests, slopes = np.maximum(np.bincount(sources) - 1, 1), self._slopes.T[columns]
        if sizes.shape[1] > slopes.shape[1]:  # two classes, as the log-odds of each
            slopes = 2 * np.hstack([-slopes, slopes])
        return Effects(slopes, sizes[columns], (tests * p_values[columns]).clip(max=1), columns)

    def _measure(self, team: Team, model: Team) -> None:
        """Of members that take the same rows."""
        problem, table = self._problem, self._problem.table(next(iter(team)))
        scaler, inputs = table.preparation.scaler, self._schema.sources[table.sources]
        units, x = scaler.deviation * scaler.factor, thinned(torch.from_numpy(table.x))
        fitted = [(c.fitted, problem.architecture(member)) for member, c in team.items()]
        projections, gradients = [], []
        for member, (sizes, gradient) in zip(
            team, sensitivities(fitted, problem.likelihood, x), strict=True
        ):
            self.preparations[member] = table.preparation
            self._sizes[member] = np.bincount(inputs, sizes * units, len(self._schema.names))
            if member in model:
                projections.append(model[member].fitted.projection)
                gradients.append(model[member].weight * model[member].scale * gradient)
        if projections:
            self._slopes[:, table.sources] += (
                mean_slopes(projections, gradients, len(units)) * units
            )
