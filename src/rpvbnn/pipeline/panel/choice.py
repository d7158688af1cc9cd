"""Chooses a short panel of features: on all training rows, and in each fold without its rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from rpvbnn.arrays import Floats, Floats32, Ints, Mask, column_chunks, dense
from rpvbnn.data.panel_values import PanelValues
from rpvbnn.data.views import MANY_FEATURES
from rpvbnn.errors import InputError
from rpvbnn.model.findings import PanelSearch
from rpvbnn.outcomes.adjustment import residuals, with_curves
from rpvbnn.outcomes.base import Scored
from rpvbnn.outcomes.scores import score_intervals
from rpvbnn.pipeline.feature_tests import feature_tests
from rpvbnn.pipeline.panel.values import panel_values
from rpvbnn.projections.guide import entry_order, least_angle, strongest
from rpvbnn.training.problem import Problem

# The report scores panels of these sizes with a ridge regression, as that is quick. Its penalty is
# this much for each row. The last size is also the most that `auto` gives.
_SIZES = (1, 2, 3, 5, 8, 10, 15, 20, 30)
_CURVE_RIDGE = 0.3
# The elastic net takes in twice as many features as the panel keeps, so that one which only
# helps beside others can show it. Its ridge penalty is this much for each row.
_SURPLUS = 2
_NET_RIDGE = 0.05
_SHORTLIST = 300
# An unlogged feature that varies less than its block's others is nearer the assay's noise. It
# counts for less, as in a moderated t test, but not for under this share: its unit may be small.
_MODERATION = 0.3
_LEAST_MODERATED = 0.7
_LEAST_PROMISE = 0.3
# Each of the k features of an `auto` panel has p ≤ level · k / (features tested). Any such set has
# a false discovery rate of at most level · (1 − log level) (Su, 2018), which is FALSE_DISCOVERIES.
_LEVEL = 0.02
_LEAST_FOLDS = 2  # that support a feature too, or the panel is likely to be one lucky feature
# A pair enters for its product, which only networks can use, if that is significant among all
# pairs of so many features and explains this share of what the other features leave.
_PAIRED_FEATURES = 1000
_PAIR_LEVEL = 0.01
_PAIR_SHARE = 0.1

Paths = list[tuple[Ints, Floats]]  # for each regressand, some columns and their coefficients


def choose_panels(problem: Problem) -> PanelSearch:
    """Give the problem its panels. With `auto`, it gets none if no feature is supported."""
    settings, tables = problem.settings.preprocess, problem.tables
    size = _checked_size(problem)
    folds = [None, *np.unique(problem.targets.folds).tolist()]
    tables.values = panel_values(problem, size or _SIZES[-1])
    candidates = _Candidates(problem)
    sizes = np.unique(np.minimum([*_SIZES, size or 1], candidates.count))
    sizes = sizes[sizes >= min(1 + tables.values.is_reference.sum(), size or np.inf)]
    choosers = {fold: _Chooser(candidates, fold, int(sizes[-1])) for fold in folds}
    panels = {
        fold: one.of_size(size) if size else one.supported() for fold, one in choosers.items()
    }
    if not size and (not panels[None] or sum(bool(panels[f]) for f in folds[1:]) < _LEAST_FOLDS):
        return PanelSearch(sizes[:0], np.empty(0), np.empty(0))
    # A fold that supports no feature must still predict its rows.
    panels = {fold: panel or choosers[fold].best() for fold, panel in panels.items()}
    names = problem.inputs.schema.names
    tables.panels = {fold: choosers[fold].promises(panel) for fold, panel in panels.items()}
    if not settings.panel_adjusted:
        tables.panels = {
            fold: dict.fromkeys(_by_entry(problem, fold, size or 1), 1.0) for fold in folds
        }
    elif {"raw", "log"} & set(settings.views):
        # Other views could show the networks the depth, or need features outside the panel.
        others = () if tables.values.is_reference.any() else ("rank", "gaps")
        problem.views = (PanelValues.name, *(view for view in problem.views if view in others))
    if size and len(panels[None]) < size:
        problem.notes["panel"] = (
            f"The panel has only {len(panels[None])}, as no more features vary."
        )
    chosen = np.mean([pd.Index(names).isin([*tables.panels[fold]]) for fold in folds[1:]], axis=0)
    scores = _scores_by_size(problem, [choosers[fold] for fold in folds[1:]], sizes)
    tables.release()
    return PanelSearch(sizes, scores[0], chosen, intervals=scores[1:])


class _Candidates:
    """The columns that may enter a panel, less what the batches and covariates tell of them."""

    def __init__(self, problem: Problem) -> None:
        inputs, values = problem.inputs, problem.tables.values
        assert values is not None
        self.problem = problem
        self.table = table = problem.tables.whole(values.name)
        width = table.x.shape[1] - table.covariates
        columns = table.sources[:width]  # among the encoded ones
        self.columns = columns
        self.sources = inputs.schema.sources[columns]
        self.x: Floats32 = residuals(table.x[:, :width], with_curves(problem.adjusters))
        owners = np.full(len(inputs.measured), -1)
        owners[inputs.measured] = values.owners
        self._owners = dict(zip(inputs.schema.sources.tolist(), owners.tolist(), strict=True))
        self._references = inputs.schema.sources[inputs.measured][values.is_reference].tolist()

        chunks = (dense(problem.encoded[:, c]) for c in column_chunks(problem.encoded))
        varies = np.concatenate([np.fmax.reduce(x) > np.fmin.reduce(x) for x in chunks])
        unused = [at for at, name in enumerate(inputs.blocks) if name not in problem.block_sets]
        deviation = table.preparation.scaler.deviation[:width]
        usable = (varies & ~np.isin(inputs.block_of, unused))[columns] & (deviation > 0)
        if not usable.any():
            raise InputError("No feature varies between the samples, so there is no panel.")
        # The factor on each column in the elastic net, which is 0 if it may not enter.
        self.factors = usable / np.where(
            usable, deviation * table.preparation.scaler.factor[:width], 1
        )
        unlogged = inputs.measured.copy()
        unlogged[inputs.measured] = values.pseudocounts == 0
        for block in np.unique(inputs.block_of):
            own = usable & (unlogged & (inputs.block_of == block))[columns]
            if own.sum() >= MANY_FEATURES:
                relative = deviation[own] / np.median(deviation[own])
                moderated = relative / np.sqrt(relative**2 + _MODERATION)
                self.factors[own] *= moderated.clip(_LEAST_MODERATED)
        self.count = len(set(self.sources[usable])) + len(self._references)

    def filled(self, order: Iterable[int], size: float = np.inf) -> list[int]:
        """List the input columns of those in `order` that fit, and then of their references."""
        markers: dict[int, None] = {}
        references: dict[int, None] = {}
        for source in (int(self.sources[column]) for column in order):
            own = (at for at in self._references if self._owners[at] == self._owners[source])
            needed = references | dict.fromkeys(own)
            if len(markers) + 1 + len(needed) <= size:
                markers[source] = None
                references = needed
            if len(markers) + len(references) == size:
                break
        return [*markers, *references]


class _Chooser:
    """Chooses panels on the rows that a fit for one fold may see."""

    def __init__(self, candidates: _Candidates, fold: int | None, most: int) -> None:
        problem = candidates.problem
        targets, likelihood = problem.targets, problem.likelihood
        self.candidates = candidates
        self.fold = fold
        self._rows = rows = problem.fitting_rows(fold)
        weights = targets.row_weights * likelihood.unit_weights(targets.labels, targets.groups)
        self._weights = weights[rows].astype(np.float64)
        y = likelihood.regressands(targets.labels)[:, -likelihood.outputs :]
        self._y = self._centred(residuals(y[rows], with_curves(problem.adjusters)[rows]))
        spread = np.zeros(y.shape, np.float32)  # over all rows, which spares a copy of the table
        spread[rows] = self._y * np.sqrt(self._weights)[:, None]
        self._strengths = np.abs(spread.T @ candidates.x) * candidates.factors  # (k, columns)
        usable = np.flatnonzero(candidates.factors)
        self._by_strength = usable[strongest(self._strengths.max(0)[usable], len(usable))]
        self._paths = self._elastic_nets(usable, most)

    def order(self, size: int) -> Ints:
        """Rank all usable columns for a panel of this size."""
        return pd.unique(np.r_[_largest(self._paths, size), self._by_strength])

    def best(self) -> list[int]:
        return self.candidates.filled(self.order(1)[:1])

    def of_size(self, size: int) -> list[int]:
        order = self.order(size)
        return self.candidates.filled(np.r_[self._pair(order[:size]), order], size)

    def supported(self) -> list[int]:
        """Choose features that each add to the others, and are significant for a panel so large."""
        candidates = self.candidates
        seen = np.isin(np.arange(candidates.problem.rows), self._rows)
        p_values = feature_tests(candidates.problem, seen)[1][candidates.columns]
        tested = np.flatnonzero(np.isfinite(p_values) & (candidates.factors > 0))
        size = _SIZES[-1]
        while len(allowed := tested[p_values[tested] <= _LEVEL * size / max(len(tested), 1)]):
            kept = self._worthwhile(_largest(self._elastic_nets(allowed, size), size)[:size])
            count = len(set(candidates.sources[kept]))
            if not count or p_values[kept].max() <= _LEVEL * count / len(tested):
                return candidates.filled(kept)
            size = max(count, size // 2) if count < size else size - 1
        return []

    def promises(self, panel: list[int]) -> dict[str, float]:
        """Name the features, each with a factor on its prior that grows with its coefficient."""
        candidates = self.candidates
        names = candidates.problem.inputs.schema.names
        sizes = np.zeros(len(names))
        for columns, own in _coefficients(self._paths, len(panel)):
            np.maximum.at(sizes, candidates.sources[columns], own)
        relative = np.sqrt(sizes[panel] / (sizes[panel].mean() or 1)).clip(_LEAST_PROMISE)
        return {names[at]: float(own) for at, own in zip(panel, relative, strict=True)}

    def _centred(self, values: np.ndarray) -> Floats:
        """Centre the rows (rows, columns), and scale them so that least squares weighs them."""
        centred = values - np.average(values, 0, self._weights)
        return centred * np.sqrt(self._weights)[:, None]

    def _take(self, columns: Ints) -> Floats:
        return self._centred(self.candidates.x.take(columns, axis=1)[self._rows])

    def _elastic_nets(self, columns: Ints, most: int) -> Paths:
        """Return, for each regressand, some of the columns and their path (columns, steps)."""
        steps = _SURPLUS * math.ceil(most / self._y.shape[1])
        paths = []
        for y, strengths in zip(self._y.T, self._strengths, strict=True):
            own = columns[strongest(strengths[columns], max(_SHORTLIST, 2 * steps))]
            x = self._take(own) * self.candidates.factors[own]
            gram = x.T @ x + _NET_RIDGE * self._weights.sum() * np.eye(len(own))
            paths.append((own, least_angle(y @ x, gram, len(x), steps)[1]))
        return paths

    def _worthwhile(self, order: Ints) -> Ints:
        """Keep the first columns, as many as give least squares its best BIC."""
        rows = self._weights.sum()
        order = order[: max(int(rows) // 4, 1)]
        if not len(order):
            return order
        gains = np.square(np.linalg.qr(self._take(order))[0].T @ self._y).cumsum(0)
        totals = np.square(self._y).sum(0).clip(1e-12)
        fits = rows * np.log((1 - gains / totals).clip(1e-12)).sum(1)
        costs = np.log(rows) * self._y.shape[1] * np.arange(len(order))
        return order[: 1 + np.argmin(fits + costs)]

    def _pair(self, panel: Ints) -> Ints:
        """Find two columns whose product clearly adds to the panel's sum, or else return none."""
        columns = self._by_strength[:_PAIRED_FEATURES]
        # Only the first few, as lucky features would hide a part of what the pair explains.
        each = residuals(self._y, self._take(panel[: 1 + len(self._rows) // 50]))
        left = each[:, np.square(each).sum(0).argmax()].astype(np.float32)[:, None]
        x = self.candidates.x.take(columns, axis=1)[self._rows]
        x -= x.mean(0)
        x *= np.sqrt(np.sqrt(self._weights, dtype=np.float32))[:, None]
        sums, squares = (x * left).T @ x, np.square(x * left).T @ np.square(x)
        scores = sums**2 / squares.clip(1e-12)  # z², with a variance that heavy tails cannot fool
        least = max(ndtri(_PAIR_LEVEL / scores.size) ** 2, _PAIR_SHARE * self._weights.sum())
        pair = np.unravel_index(scores.argmax(), scores.shape)
        return columns[list(pair) if scores.max() > least else []]


def _coefficients(paths: Paths, size: int) -> Paths:
    """Return each path's columns and absolute coefficients, at the step for a panel's size."""
    step = _SURPLUS * math.ceil(size / len(paths))
    return [(columns, np.abs(path[:, min(step, path.shape[1] - 1)])) for columns, path in paths]


def _largest(paths: Paths, size: int) -> Ints:
    """List the columns that have a coefficient, the largest first. Classes take turns."""
    rankings = [
        columns[strongest(sizes, int(np.count_nonzero(sizes)))]
        for columns, sizes in _coefficients(paths, size)
    ]
    turns = np.concatenate([np.arange(len(ranking)) for ranking in rankings])
    return pd.unique(np.concatenate(rankings)[np.argsort(turns, kind="stable")])


def _checked_size(problem: Problem) -> int | None:
    """Return the panel's size, or None if the data are to set it."""
    size = problem.settings.preprocess.panel
    most = len(problem.inputs.schema.names) - len(problem.inputs.covariates)
    if isinstance(size, int) and size > most:
        raise InputError(f"A panel of {size} is more than the {most} features. Ask for fewer.")
    if size == "auto" and not problem.settings.preprocess.panel_adjusted:
        raise InputError("Without preprocess.panel_adjusted, a panel needs a number for its size.")
    if not problem.settings.averaging.refit:
        raise InputError("A panel is chosen within folds and then refitted: keep averaging.refit.")
    if problem.settings.preprocess.screen is not None:
        raise InputError("A panel leaves nothing for preprocess.screen to do; give only one.")
    return size if isinstance(size, int) else None


def _by_entry(problem: Problem, fold: int | None, size: int) -> list[str]:
    """List the first features to enter a lasso on the main view, with no adjustment."""
    schema, tables = problem.inputs.schema, problem.tables
    if problem.targets.by_cohort:
        tables = tables.aligned(problem.aligned_batches)
    table = tables.whole(problem.main_view)
    count = min(max(_SIZES[-1], size), table.x.shape[1] - table.covariates)
    order = entry_order(tables.guide(table, fold), count + len(schema.sources) - len(schema.names))
    return [schema.names[at] for at in pd.unique(schema.sources[table.sources][order])[:size]]


def _scores_by_size(problem: Problem, choosers: Sequence[_Chooser], sizes: Ints) -> Floats:
    """Score a ridge regression on panels of each size, on held-out rows.

    Returns the headline score and the ends of its interval. Shape (3, sizes).
    """
    targets, outcome = problem.targets, problem.outcome
    y = targets.likelihood.regressands(targets.labels).astype(np.float64)
    outputs = np.zeros((len(sizes), *y.shape))
    for chooser in choosers:
        candidates = chooser.candidates
        seen, unseen = problem.fitting_rows(chooser.fold), targets.folds == chooser.fold
        for index, size in enumerate(sizes.tolist()):
            panel = candidates.filled(chooser.order(size), size) or chooser.best()
            read: Mask = np.isin(candidates.sources, panel)
            x = candidates.table.keeping(np.flatnonzero(read)).x.astype(np.float64)
            x -= x[seen].mean(0)
            gram = x[seen].T @ x[seen] + _CURVE_RIDGE * len(seen) * np.eye(x.shape[1])
            slopes = np.linalg.solve(gram, x[seen].T @ y[seen])
            outputs[index, unseen] = y[seen].mean(0) + x[unseen] @ slopes
    predictives = outcome.likelihood.predictive(torch.from_numpy(outputs)).numpy()
    tables = []
    for predictive in predictives:
        scored = Scored.held_out(replace(outcome, held_out=problem.held_out(predictive)))
        assert scored is not None
        tables.append(score_intervals(scored).reindex([outcome.headline]).to_numpy()[0])
    return np.stack(tables, axis=1)
