"""The table of members, and the predictions of any of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from rpvbnn.arrays import Floats, Matrix, Reals
from rpvbnn.data.preparation import Preparation
from rpvbnn.methods.base import Stage, Team
from rpvbnn.model.blocks import BlockModel
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.members import FittedMember, Member
from rpvbnn.model.mixture import MOST_DRAWS, Component, Mixture, draws_for
from rpvbnn.projections.families import is_linear
from rpvbnn.training.problem import Problem

Load = Callable[[Member], FittedMember]


def table_of(stage: Stage) -> pd.DataFrame:
    """Tabulate one stage's members, as in members.csv."""
    members = [result.member for result in stage.results]
    elbos = [result.elbo for result in stage.results]
    return pd.DataFrame(
        {
            "stage": [member.stage for member in members],
            "dim": [member.dim for member in members],
            "replicate": [member.replicate for member in members],
            "elbo": [elbo.value for elbo in elbos],
            "elbo_se": [elbo.se for elbo in elbos],
            "kl": [elbo.kl for elbo in elbos],
            "weight": stage.weights,
            "family": [member.family for member in members],
            "fold": pd.array([member.fold for member in members], dtype="Int64"),
            "log_likelihood": [elbo.log_likelihood for elbo in elbos],
            "held_out_loss": stage.losses,
            "diverged": [result.diverged for result in stage.results],
            "view": [member.view for member in members],
            "inverse_temperature": stage.scales,
        }
    )


def members_in(table: pd.DataFrame) -> list[Member]:
    """Identify the member of each row."""
    columns = ["stage", "family", "dim", "replicate", "fold", "view", "blocks"]
    rows = table.reindex(columns=columns, fill_value="").to_numpy(object)
    return [
        Member(stage, family, dim, r, None if pd.isna(fold) else int(fold), view, "", str(blocks))
        for stage, family, dim, r, fold, view, blocks in rows
    ]


def components_of(
    team: Team, load: Load, preparation_of: Callable[[Member], Preparation]
) -> tuple[tuple[Preparation, ...], tuple[Component, ...]]:
    """Return the two fields of an `Ensemble` that make it average these members."""
    own = {member: preparation_of(member) for member in team}
    preparations = tuple(dict.fromkeys(own.values()))
    components = tuple(
        Component(
            load(member),
            weight,
            scale,
            draws_for(weight),
            preparations.index(own[member]),
            is_linear(member.family),
        )
        for member, (weight, scale) in team.items()
    )
    return preparations, components


def equal_mean(model: Ensemble, problem: Problem, table: pd.DataFrame, load: Load) -> Ensemble:
    """Return a model like this one that weighs the members in `table` equally."""
    if isinstance(model, BlockModel):  # within each part; the parts keep their own weights
        tables = dict(iter(table.groupby("blocks")))
        parts = {k: equal_mean(part, problem, tables[k], load) for k, part in model.parts.items()}
        return replace(model, parts=parts)
    scales = table["inverse_temperature"].tolist()
    team = {m: (1 / len(table), scale) for m, scale in zip(members_in(table), scales, strict=True)}
    # In the order of the views, each of which may have to be computed again.
    known = {m: problem.table(m).preparation for m in sorted(team, key=lambda m: m.view)}
    preparations, components = components_of(team, load, known.__getitem__)
    return replace(model, preparations=preparations, components=components, equation=None)


def scaled_for(problem: Problem, member: Member, encoded: Matrix) -> Reals:
    """Prepare encoded rows as the member reads them, with NaN for any that lack its blocks."""
    if (own := problem.on_blocks(member.blocks)) is problem:
        return problem.table(member).apply(encoded)
    encoded = encoded[:, problem.inputs.narrowed(own.inputs.schema.names)[1]]
    has = own.inputs.present(encoded).all(1, keepdims=True)
    return np.where(has, own.table(member).apply(encoded), np.nan)


@torch.no_grad()
def predict_each(problem: Problem, table: pd.DataFrame, load: Load, encoded: Matrix) -> Floats:
    """Return the predictive (members, rows, k) of each member in `table`.

    It is NaN if the member diverged, and for a row that lacks the member's blocks.
    """
    likelihood = problem.likelihood
    found = np.full((len(table), *likelihood.guess(encoded.shape[0]).shape), np.nan)
    members = members_in(table)
    alike: dict[Any, list[int]] = defaultdict(list)
    for index in np.flatnonzero(~table["diverged"]).tolist():
        alike[members[index].blocks, members[index].view, members[index].fold].append(index)
    for indices in alike.values():
        x = torch.from_numpy(scaled_for(problem, members[indices[0]], encoded)).double()
        for index in indices:
            member = members[index]
            scale = float(table["inverse_temperature"].iloc[index])
            alone = Component(load(member), 1.0, scale, MOST_DRAWS)
            network = {False: problem.architecture(member)}.__getitem__
            mixture = Mixture([alone], network, likelihood, "probabilities", x.device)
            found[index] = mixture([x])[0].numpy()
    return found


def padded(curves: Sequence[Floats]) -> Floats:
    """Stack members' training curves, padding the shorter ones with NaN."""
    stacked = np.full((len(curves), max(map(len, curves)), 3), np.nan)
    for target, curve in zip(stacked, curves, strict=True):
        target[: len(curve)] = curve
    return stacked
