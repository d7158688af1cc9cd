"""Training rows and settings, prepared once for all members. Test rows never get here."""

import hashlib
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.data.inputs import Inputs
from rpvbnn.devices import resolve_device
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.targets import Targets
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Categorical, Likelihood
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.nn.architecture import Architecture
from rpvbnn.projections.base import Projection
from rpvbnn.projections.families import LEARNT, chosen_families, make_projection
from rpvbnn.projections.guide import Guide
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings
from rpvbnn.threads import map_in_threads


class Problem:
    def __init__(
        self,
        train: Dataset,
        settings: Settings,
        class_weight: ClassWeight = None,
        *,
        validation: Dataset | None = None,
        likelihood: type[Likelihood] = Categorical,
    ) -> None:
        """`validation` rows are only scored: they shape no scaling, projection or weight."""
        self.settings, self.families = settings, chosen_families(settings.projection)
        self.device = resolve_device(settings.trainer.accelerator)
        self.likelihood, row_weights = likelihood.learn(train.labels, class_weight)
        labels = self.likelihood.encode(train.labels)
        separation = partial(self.likelihood.separation, targets=labels)
        # x has shape (rows, features).
        self.inputs, self.x = Inputs.learn(train.features, settings.preprocess, separation)
        folds = self._folds(train, labels) if self.cross_fitted else np.zeros(len(labels), np.int64)
        self.targets = Targets(self.likelihood, labels, row_weights, folds)
        self.validation: tuple[NDArray[np.floating], NDArray[Any]] | None = None
        if validation is not None:
            x = self.inputs.scaled(validation.features, np.float32)
            self.validation = x, self.likelihood.encode(validation.labels)
        self._guides: dict[int | None, Guide] = {}

    def architecture(self, stage: int) -> Architecture:
        return Architecture(self.settings.model_in(stage), self.likelihood.outputs)

    @property
    def features(self) -> int:
        """After encoding and screening."""
        return self.x.shape[1]

    @property
    def cross_fitted(self) -> bool:
        return self.settings.weighting.name == "held_out"

    @cached_property
    def tensor(self) -> torch.Tensor:
        """`x` on the training device."""
        return torch.from_numpy(self.x).to(self.device)

    def fitting_rows(self, fold: int | None) -> NDArray[np.int64]:
        return np.flatnonzero(self.targets.folds != fold)

    def projection(self, member: Member) -> Projection:
        seed = derive_seed(member.seed(self.settings.seed), "projection")
        guide = self._guide(member.fold)
        return make_projection(member.family, member.dim, guide, self.settings.projection, seed)

    def learn_projections(self, members: Iterable[Member]) -> None:
        """Learn ahead, a fold on each core, the bases that `projection` would learn on demand."""
        needs: dict[Guide, set[str]] = {}
        for member in members:
            if member.family in LEARNT:
                needs.setdefault(self._guide(member.fold), set()).add(member.family)
        map_in_threads(lambda g: [g.once(LEARNT[name].learn) for name in needs[g]], list(needs))

    def _folds(self, train: Dataset, labels: NDArray[Any]) -> NDArray[np.int64]:
        groups = _copies(self.x) if train.groups is None else train.groups
        rows = Dataset(self.x, self.likelihood.strata(labels), groups)
        folds = rows.folds(self.settings.weighting.folds, self.settings.seed)
        if not folds.any():
            raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
        return folds

    def _guide(self, fold: int | None) -> Guide:
        if fold not in self._guides:
            rows, factor = self.fitting_rows(fold), self.inputs.preprocessor.factor
            self._guides[fold] = Guide(
                self.x,
                rows,
                self.targets.labels[rows],
                self.targets.row_weights[rows],
                self.likelihood,
                np.divide(1, factor, out=np.zeros_like(factor), where=factor > 0),
                derive_seed(self.settings.seed, "guide", fold),
            )
        return self._guides[fold]


def _copies(x: NDArray[np.float32]) -> NDArray[np.int64] | None:
    """Groups of equal rows, as oversampling makes, which must be held out together.

    With fewer features than distinct rows, or than 30, rows can be equal by nature.
    """
    groups = pd.factorize(np.array([hashlib.sha256(row.data).hexdigest() for row in x]))[0]
    distinct = groups.max() + 1
    return groups if 1 < distinct < len(x) and x.shape[1] >= max(distinct, 30) else None
