"""The averaged model: everything needed to predict, and what the fit found."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from tqdm import tqdm

from rpvbnn.data.batches import check_batches
from rpvbnn.data.blocks import Matrix
from rpvbnn.data.dataset import Features, numbered
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.preparation import Preparation, large_batches
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.devices import resolve_device
from rpvbnn.ensemble.evidence import effective_members
from rpvbnn.ensemble.findings import Findings
from rpvbnn.ensemble.mixture import Component, Mixture
from rpvbnn.ensemble.unusual import Reference
from rpvbnn.likelihoods import Categorical, Likelihood
from rpvbnn.nn.architecture import Architecture
from rpvbnn.settings import Settings

# Each piece draws every member's weights anew, so a piece should be long.
_CELLS_AT_ONCE, _ROWS_AT_ONCE = 1 << 24, 1 << 13
_SECONDS_WITHOUT_A_BAR = 5


@dataclass(frozen=True, eq=False)
class Rows:
    """New samples, as the numbers that a model reads."""

    x: Matrix  # (rows, encoded features)
    aligned: tuple[NDArray[np.int64], ...] = ()  # the rows of each batch that is to be aligned

    @property
    def is_aligned(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(self.x.shape[0]), np.concatenate([[], *self.aligned]))


@dataclass(frozen=True, eq=False)
class Prediction:
    """Uncertainties are the likelihood's: total = aleatoric + epistemic."""

    predictive: NDArray[np.float64]  # (rows, k): for classes, their probabilities
    total: NDArray[np.float64]  # (rows,)
    aleatoric: NDArray[np.float64]  # (rows,)
    aligned: NDArray[np.bool_]  # (rows,)

    @property
    def epistemic(self) -> NDArray[np.float64]:
        return self.total - self.aleatoric


@dataclass(frozen=True, eq=False)
class Ensemble:
    settings: Settings
    likelihood: Likelihood
    inputs: Inputs  # all columns of the training table
    preparations: tuple[Preparation, ...]
    components: tuple[Component, ...]
    findings: Findings
    reference: Reference = Reference()  # noqa: RUF009 (it is frozen)
    panel: tuple[str, ...] | None = None  # the only features that it reads, in their order of entry
    # Fitted on batches that were each aligned, for new batches that are.
    for_batches: "Ensemble | None" = None
    positive: int | None = None  # the class that the user named so
    specificity: float | None = None  # with which that class is to be called
    sets_by_class: bool = True  # in the first format, all classes shared one threshold

    @property
    def schema(self) -> FeatureSchema:
        return self.inputs.schema

    @cached_property
    def needed(self) -> tuple[Inputs, NDArray[np.int64]]:
        """The columns that prediction reads, and where their encoded ones lie among all."""
        if self.panel is None:
            return self.inputs, np.arange(len(self.schema.sources))
        return self.inputs.narrowed(self.panel)

    @property
    def needed_importances(self) -> NDArray[np.float64]:
        return self.findings.importances[np.unique(self.schema.sources[self.needed[1]])]

    @property
    def classes(self) -> NDArray[Any]:
        return cast(Categorical, self.likelihood).classes

    @property
    def effective_members(self) -> float:
        return effective_members([component.weight for component in self.components])

    @property
    def view_weights(self) -> dict[str, float]:
        """The heaviest first."""
        views = [self.preparations[c.preparation].view.name for c in self.components]
        weights = pd.Series([c.weight for c in self.components]).groupby(views).sum()
        return weights.sort_values(ascending=False, kind="stable").to_dict()

    def architecture(self, linear: bool = False) -> Architecture:
        """That of the last stage, whose members these are."""
        stage = int(self.findings.members["stage"].max())
        return Architecture(self.settings.model_in(stage, linear), self.likelihood.outputs)

    def rows(self, features: Features, batches: ArrayLike | None = None) -> Rows:
        """A DataFrame's columns are matched by name, and an array's by position.

        With a panel, an array holds all features, or the panel's followed by the covariates.
        """
        if self.panel is not None and not (
            isinstance(features, pd.DataFrame) and self.schema.named
        ):
            features = self._panel_of(features)
        x = self.needed[0].encode(features, self.needed_importances)
        if batches is None:
            return Rows(x)
        return Rows(x, tuple(large_batches(numbered(check_batches(batches, x.shape[0])))))

    def predict(
        self, rows: Features | Rows, accelerator: str = "auto", *, progress: bool = False
    ) -> Prediction:
        rows = rows if isinstance(rows, Rows) else self.rows(rows)
        count, places, parts = rows.x.shape[0], [], []
        bar = tqdm(total=count, unit=" rows", delay=_SECONDS_WITHOUT_A_BAR, disable=not progress)
        with bar, torch.no_grad():
            for _, mixture, place, prepared in self.pieces(rows, resolve_device(accelerator)):
                parts.append([tensor.cpu().numpy() for tensor in mixture(prepared)])
                places.append(place)
                bar.update(len(place))
        order = np.argsort(np.concatenate(places))
        predictive, total, aleatoric = (np.concatenate(p)[order] for p in zip(*parts, strict=True))
        return Prediction(predictive, total, np.minimum(aleatoric, total), rows.is_aligned)

    def pieces(
        self, rows: Rows, device: torch.device, cells: int = _CELLS_AT_ONCE
    ) -> Iterator[tuple["Ensemble", Mixture, NDArray[np.int64], Iterator[Tensor]]]:
        """Some rows at a time: their model, its mixture, their places, and them in each view.

        A view's rows are overwritten by the next: fresh memory costs as much as the scaling.
        """
        alone = np.flatnonzero(~rows.is_aligned)
        step = min(max(cells // rows.x.shape[1], 1), _ROWS_AT_ONCE)
        room = np.empty((min(step, rows.x.shape[0]), rows.x.shape[1]))
        for places in [alone] * bool(len(alone)) + list(rows.aligned):
            model = self if places is alone else self.for_batches or self
            preparations, settings = model.preparations, model.settings
            if places is not alone:
                batch = rows.x[places]
                preparations = tuple(p.aligned(batch, settings.preprocess) for p in preparations)
            rule = settings.averaging.rule
            mixture = Mixture(model.components, model.architecture, model.likelihood, rule, device)
            for start in range(0, len(places), step):
                some = places[start : start + step]
                x = rows.x[some if rows.aligned else slice(start, start + step)]  # spares a copy
                yield model, mixture, some, _prepared(preparations, x, room, device)

    def each(self, prediction: Prediction, of: Callable[[Self, Any], NDArray[Any]]) -> NDArray[Any]:
        """`of(model, predictive)` for every row, from the model that predicted that row."""
        result = of(self, prediction.predictive)
        if self.for_batches is not None and (aligned := prediction.aligned).any():
            result[aligned] = of(cast(Self, self.for_batches), prediction.predictive[aligned])
        return result

    def _panel_of(self, features: Features) -> Features:
        names, wanted = self.schema.names, self.needed[0].schema.names
        if features.shape[1] != len(names):
            names = (*(self.panel or ()), *self.inputs.covariates)
        if features.shape[1] != len(names):
            return features  # for `encode` to refuse
        places = pd.Index(names).get_indexer(pd.Index(wanted))
        return (
            features.iloc[:, places] if isinstance(features, pd.DataFrame) else features[:, places]
        )


def _prepared(
    preparations: Sequence[Preparation], x: Matrix, room: NDArray[np.float64], device: torch.device
) -> Iterator[Tensor]:
    return (torch.from_numpy(p.apply(x, np.float64, room)).to(device) for p in preparations)
