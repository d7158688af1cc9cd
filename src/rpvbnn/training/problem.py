"""Training rows and settings, prepared once for all members. Test rows never get here."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.devices import resolve_device
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.model import encode
from rpvbnn.ensemble.weighing import Targets
from rpvbnn.errors import InputError
from rpvbnn.network.layout import Architecture
from rpvbnn.projections.families import LEARNT, Projection, check_families, make_projection
from rpvbnn.projections.guide import Guide
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings
from rpvbnn.threads import map_in_threads

ClassWeight = Mapping[Any, float] | str | None


class Problem:
    def __init__(
        self, train: Dataset, settings: Settings, class_weight: ClassWeight = None
    ) -> None:
        check_families(settings.projection)
        self.settings = settings
        self.device = resolve_device(settings.trainer.accelerator)
        self.classes, labels = np.unique(train.labels, return_inverse=True)
        if len(self.classes) < 2:
            raise InputError(
                f"The training rows hold one class only ({self.classes[0]}), and a classifier "
                "needs two or more. Check which column is the label."
            )
        self.architecture = Architecture(settings.model, len(self.classes))
        table = train.features
        named = isinstance(table, pd.DataFrame)
        self.schema = FeatureSchema.learn(table) if named else FeatureSchema.unnamed(table.shape[1])
        encoded = encode(self.schema, table)
        self.preprocessor = Preprocessor.learn(encoded, labels, settings.preprocess)
        self.x = self.preprocessor.apply(encoded, np.float32)  # (rows, features)
        groups = _copies(self.x) if train.groups is None else train.groups
        folds = replace(train, groups=groups).folds(settings.weighting.folds, settings.seed)
        if self.cross_fitted and not folds.any():
            raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
        self.targets = Targets(labels, _row_weights(self.classes, labels, class_weight), folds)
        self._guides: dict[int | None, Guide] = {}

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

    def _guide(self, fold: int | None) -> Guide:
        if fold not in self._guides:
            rows, factor = self.fitting_rows(fold), self.preprocessor.factor
            self._guides[fold] = Guide(
                self.x,
                rows,
                self.targets.labels[rows],
                self.targets.row_weights[rows],
                len(self.classes),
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


def _row_weights(
    classes: NDArray[Any], labels: NDArray[np.int64], class_weight: ClassWeight
) -> NDArray[np.float32]:
    """Scaled to a mean of 1, so that weighting does not change the amount of evidence."""
    names = classes.tolist()
    if class_weight is None:
        by_class = np.ones(len(names))
    elif class_weight == "balanced":
        by_class = 1 / np.bincount(labels)
    # A split may lack a class, so a stray key is a mistake only if a class has no weight.
    elif isinstance(class_weight, Mapping) and (
        class_weight.keys() <= set(names) or class_weight.keys() >= set(names)
    ):
        by_class = np.array([class_weight.get(name, 1) for name in names], dtype=float)
    else:
        raise InputError(
            f"class_weight must be 'balanced' or map the classes {names} to weights; "
            f"got {class_weight!r}."
        )
    if not (np.isfinite(by_class).all() and by_class.min() >= 0 and by_class.max() > 0):
        raise InputError(f"Class weights must be finite, and not negative; got {class_weight}.")
    return (by_class[labels] / by_class[labels].mean()).astype(np.float32)
