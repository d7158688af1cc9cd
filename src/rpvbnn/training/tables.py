"""The training rows as members take them: in a view, scaled, and narrowed within each fold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.data.blocks import Matrix, column_blocks, some_rows
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.preparation import VIEW_ROWS, Preparation, only
from rpvbnn.data.views import VIEWS
from rpvbnn.ensemble.targets import Targets
from rpvbnn.errors import InputError
from rpvbnn.projections.guide import MOST_DIRECTIONS, USUAL_DIRECTIONS, Guide, strongest
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings

# Beyond this, the views are held one at a time.
_KEPT_BYTES = 400e6
_ALIKE, _COMPARED_FEATURES = 0.96, 500


@dataclass(frozen=True, eq=False)
class Table:
    preparation: Preparation
    x: NDArray[np.float32]  # (rows, features + covariates)
    covariates: int
    columns: NDArray[np.int64] | None = None  # the encoded ones that it reads, if not all
    guides: dict[tuple[int | None, int], Guide] = field(default_factory=dict)
    tensors: dict[torch.device, torch.Tensor] = field(default_factory=dict)

    @property
    def sources(self) -> NDArray[np.int64]:
        """The encoded column of each of `x`."""
        kept = self.preparation.scaler.columns
        return kept if self.columns is None else self.columns[kept]

    def on(self, device: torch.device) -> torch.Tensor:
        if device not in self.tensors:
            self.tensors[device] = torch.from_numpy(self.x).to(device)
        return self.tensors[device]

    def apply(self, encoded: Matrix) -> NDArray[np.floating]:
        """Other rows in the same way."""
        read = encoded if self.columns is None else encoded[:, self.columns]
        return self.preparation.apply(read, np.float32)

    def keeping(self, features: NDArray[np.int64]) -> "Table":
        kept = np.r_[features, np.arange(self.x.shape[1] - self.covariates, self.x.shape[1])]
        x: NDArray[np.float32] = np.take(self.x, kept, axis=1)
        return Table(self.preparation.keeping(kept), x, self.covariates, self.columns)


@dataclass(eq=False)
class Tables:
    inputs: Inputs
    encoded: Matrix
    targets: Targets
    settings: Settings
    batches: Sequence[NDArray[np.int64]] = ()  # the rows of each that is aligned
    panels: dict[int | None, list[str]] | None = None  # by fold
    _kept: dict[str, dict[int | str | None, Table]] = field(default_factory=dict)

    @cached_property
    def views(self) -> tuple[str, ...]:
        """Of several, those that suit the values and differ from each other."""
        wanted = self.settings.preprocess.views
        x = only(some_rows(self.encoded, VIEW_ROWS), self.inputs.measured)
        kinds = [VIEWS[name] for name in wanted if name == "raw" or x.size]
        if self.settings.preprocess.panel:  # a panel has no neighbouring features
            kinds = [kind for kind in kinds if kind.name != "slope"]
        kinds = [k for k in kinds if k.suits(x)] or [k for k in kinds if k.allows(x)][:1]
        if not kinds:
            needs = VIEWS[wanted[0]].needs or "numeric features"
            raise InputError(
                f"The view {wanted[0]} needs {needs}{', and no panel' * (wanted[0] == 'slope')}. "
                "Choose another."
            )
        if len(kinds) == 1:
            return (kinds[0].name,)
        middle = max(x.shape[1] - _COMPARED_FEATURES, 0) // 2
        chosen: dict[str, NDArray[np.float32]] = {}
        x = x[:, middle : middle + _COMPARED_FEATURES]
        for kind in kinds:
            z = Preparation.learn(x, kind, np.ones(x.shape[1], bool), self.settings.preprocess)[1]
            z /= max(float(np.linalg.norm(z)), 1e-12)
            if all(np.vdot(z, other) < _ALIKE for other in chosen.values()):
                chosen[kind.name] = z
        return tuple(chosen)

    @property
    def held_together(self) -> bool:
        """Whether all views stay in memory at once."""
        return 4 * len(self.views) * math.prod(self.encoded.shape) <= _KEPT_BYTES

    def whole(self, view: str) -> Table:
        """With every feature."""
        if view not in self._kept and not self.held_together:
            self._kept.clear()
        kept = self._kept.setdefault(view, {})
        if "whole" not in kept:
            kept["whole"] = self._learn(view, self.inputs, None)
        return kept["whole"]

    def get(self, view: str, fold: int | None) -> Table:
        """What reads the labels to narrow it does so without the rows of `fold`."""
        screen = self.settings.preprocess.screen
        if self.panels is not None:
            if fold not in (kept := self._kept.setdefault(view, {})):
                kept[fold] = self._learn(view, *self.inputs.narrowed(self.panels[fold]))
            return kept[fold]
        whole = self.whole(view)
        if screen is None or screen >= whole.x.shape[1] - whole.covariates:
            return whole
        fold, kept = fold if self.settings.weighting.isolate else None, self._kept[view]
        if fold not in kept:
            rows, x = self.targets.folds != fold, whole.x[:, : whole.x.shape[1] - whole.covariates]
            labels, separation = self.targets.labels[rows], self.targets.likelihood.separation
            scores = np.concatenate([separation(x[rows, b], labels) for b in column_blocks(x)])
            kept[fold] = whole.keeping(np.sort(strongest(scores, screen)))
        return kept[fold]

    def guide(self, table: Table, fold: int | None, dim: int = 1) -> Guide:
        most = USUAL_DIRECTIONS if dim <= USUAL_DIRECTIONS else MOST_DIRECTIONS
        if (fold, most) not in table.guides:
            targets, features = self.targets, table.x.shape[1] - table.covariates
            rows, factor = np.flatnonzero(targets.folds != fold), table.preparation.scaler.factor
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

    def release(self) -> None:
        """Free what can be computed again."""
        self._kept.clear()

    def _learn(self, view: str, inputs: Inputs, columns: NDArray[np.int64] | None) -> Table:
        encoded = self.encoded if columns is None else self.encoded[:, columns]
        settings, covariates = self.settings.preprocess, inputs.is_covariate
        preparation, x = Preparation.learn(encoded, VIEWS[view], inputs.measured, settings)
        for rows in self.batches:
            x[rows] = preparation.aligned(encoded[rows], settings).apply(encoded[rows], np.float32)
        table = Table(preparation, x, 0, columns)
        if covariates.any():
            table = table.keeping(np.argsort(covariates, kind="stable"))
        return replace(table, covariates=int(covariates.sum()))
