"""The training rows in each view and fold, scaled and narrowed as members need them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from rpvbnn.arrays import (
    Floats32,
    Ints,
    Matrix,
    Reals,
    column_chunks,
    some_rows,
)
from rpvbnn.data import preparation
from rpvbnn.data.dataset import fitting_rows
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.preparation import Preparation
from rpvbnn.data.view_choice import main_view, suitable_views
from rpvbnn.data.views import VIEWS
from rpvbnn.likelihoods.base import Targets
from rpvbnn.projections.guide import MOST_DIRECTIONS, USUAL_DIRECTIONS, Guide, strongest
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings

# Beyond this, the views are held one at a time.
_KEPT_BYTES = 400e6


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """The training rows in one view, scaled, and narrowed to any screened features or panel."""

    preparation: Preparation
    x: Floats32  # (rows, features + covariates)
    covariates: int
    columns: Ints | None = None  # the encoded ones that it reads, if not all
    guides: dict[tuple[int | None, int], Guide] = field(default_factory=dict)
    tensors: dict[torch.device, torch.Tensor] = field(default_factory=dict)

    @property
    def sources(self) -> Ints:
        """The index among the encoded columns of each column of `x`."""
        kept = self.preparation.scaler.columns
        return kept if self.columns is None else self.columns[kept]

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self.tensors:
            self.tensors[device] = torch.from_numpy(self.x).to(device)
        return self.tensors[device]

    def apply(self, encoded: Matrix) -> Reals:
        """Prepare other encoded rows in the same way as the training rows."""
        read = encoded if self.columns is None else encoded[:, self.columns]
        return self.preparation.apply(read, np.float32)

    def keeping(self, features: Ints) -> "ScaledRows":
        kept = np.r_[features, np.arange(self.x.shape[1] - self.covariates, self.x.shape[1])]
        x: Floats32 = np.take(self.x, kept, axis=1)
        return ScaledRows(self.preparation.keeping(kept), x, self.covariates, self.columns)


@dataclass(eq=False)
class Tables:
    """Makes the `ScaledRows` of each view and fold on demand, and keeps them if memory allows."""

    inputs: Inputs
    encoded: Matrix
    targets: Targets
    settings: Settings
    batches: Sequence[Ints] = ()  # the rows of each batch that is aligned
    panels: dict[int | None, list[str]] | None = None  # by fold
    _kept: dict[str, dict[int | str | None, ScaledRows]] = field(default_factory=dict)

    @cached_property
    def views(self) -> tuple[str, ...]:
        """The views to use. A block that one does not suit takes its own main view instead."""
        wanted = self.settings.preprocess.views
        return tuple(name for name in wanted if any(name in own for own in self._suited.values()))

    @cached_property
    def _suited(self) -> dict[str, tuple[str, ...]]:
        """The views that suit each block."""
        rows = some_rows(self.encoded, preparation.VIEW_ROWS)
        blocks = preparation.measured_blocks(rows, self.inputs)
        suited = [suitable_views(x, self.settings.preprocess) for x in blocks]
        return dict(zip(self.inputs.blocks or [""], suited, strict=True))

    @property
    def held_together(self) -> bool:
        """Whether all views stay in memory at once."""
        return 4 * len(self.views) * math.prod(self.encoded.shape) <= _KEPT_BYTES

    def whole(self, view: str) -> ScaledRows:
        """Return the rows in this view with every feature, before any screening or panel."""
        if view not in self._kept and not self.held_together:
            self._kept.clear()
        kept = self._kept.setdefault(view, {})
        if "whole" not in kept:
            kept["whole"] = self._learn(view, self.inputs, None)
        return kept["whole"]

    def get(self, view: str, fold: int | None) -> ScaledRows:
        """Return the rows for the members of `fold`, whose labels no screening or panel reads."""
        screen = self.settings.preprocess.screen
        if self.panels is not None:
            if fold not in (kept := self._kept.setdefault(view, {})):
                kept[fold] = self._learn(view, *self.inputs.narrowed(self.panels[fold]))
            return kept[fold]
        whole = self.whole(view)
        if screen is None or screen >= whole.x.shape[1] - whole.covariates:
            return whole
        fold = fold if self.settings.weighting.isolate else None
        kept = self._kept[view]
        if fold not in kept:
            rows = fitting_rows(self.targets.folds, self.targets.groups, fold)
            x = whole.x[:, : whole.x.shape[1] - whole.covariates]
            labels, separation = self.targets.labels[rows], self.targets.likelihood.separation
            scores = np.concatenate([separation(x[rows, c], labels) for c in column_chunks(x)])
            kept[fold] = whole.keeping(np.sort(strongest(scores, screen)))
        return kept[fold]

    def guide(self, table: ScaledRows, fold: int | None, dim: int = 1) -> Guide:
        most = USUAL_DIRECTIONS if dim <= USUAL_DIRECTIONS else MOST_DIRECTIONS
        if (fold, most) not in table.guides:
            targets = self.targets
            features = table.x.shape[1] - table.covariates
            rows = fitting_rows(targets.folds, targets.groups, fold)
            factor = table.preparation.scaler.factor
            table.guides[fold, most] = Guide(
                table.x[:, :features],
                rows,
                targets.labels[rows],
                targets.row_weights[rows],
                targets.likelihood,
                np.divide(1, factor, out=np.zeros_like(factor), where=factor > 0)[:features],
                derive_seed(self.settings.seed, "guide", fold),
                most,
            )
        return table.guides[fold, most]

    def aligned(self, batches: Sequence[Ints]) -> Self:
        """Return tables in which each of these batches is scaled by its own rows."""
        return replace(self, batches=batches, _kept={})

    def release(self) -> None:
        """Free what can be computed again."""
        self._kept.clear()

    def _learn(self, view: str, inputs: Inputs, columns: Ints | None) -> ScaledRows:
        encoded = self.encoded if columns is None else self.encoded[:, columns]
        settings, covariates = self.settings.preprocess, inputs.is_covariate
        suited = [self._suited[block] for block in inputs.blocks or self._suited]
        kinds = [VIEWS[view if view in own else main_view(own)] for own in suited]
        kind = preparation.per_block(kinds, inputs.block_of[inputs.measured])
        learnt, x = Preparation.learn(encoded, kind, inputs.measured, settings)
        for rows in self.batches:
            x[rows] = learnt.aligned(encoded[rows], settings).apply(encoded[rows], np.float32)
        table = ScaledRows(learnt, x, 0, columns)
        if covariates.any():
            table = table.keeping(np.argsort(covariates, kind="stable"))
        return replace(table, covariates=int(covariates.sum()))
