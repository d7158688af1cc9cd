"""Training rows and settings, prepared once for all members. Test rows never get here."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.batches import check_batches, cohort_folds, confounding
from rpvbnn.data.blocks import Matrix
from rpvbnn.data.copies import copies, describe_copies
from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.preparation import Preparation, large_batches
from rpvbnn.data.sketch import sketch
from rpvbnn.data.wild import describe_wild_cells
from rpvbnn.devices import resolve_device
from rpvbnn.ensemble.findings import PanelSearch
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.targets import Targets
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import TASKS
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.nn.architecture import Architecture
from rpvbnn.projections.base import Projection
from rpvbnn.projections.covariates import WithCovariates
from rpvbnn.projections.families import LEARNT, chosen_families, is_linear, make_projection
from rpvbnn.projections.guide import Guide
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings
from rpvbnn.threads import map_in_threads
from rpvbnn.training.memory import check_memory
from rpvbnn.training.panel import choose_panels
from rpvbnn.training.tables import Table, Tables


class Problem:
    def __init__(
        self,
        train: Dataset,
        settings: Settings,
        class_weight: ClassWeight = None,
        *,
        validation: Dataset | None = None,
    ) -> None:
        """`validation` rows are only scored: they shape no scaling, projection or weight."""
        self.train, self.settings, self.class_weight = train, settings, class_weight
        self.families = chosen_families(settings.projection)
        self.device = resolve_device(settings.trainer.accelerator)
        self.likelihood, row_weights = TASKS[train.task].learn(train.labels, class_weight)
        self.inputs = Inputs.learn(train.features, settings.preprocess.covariates)
        self._check_panel()
        check_memory(len(train), len(self.inputs.measured))
        self.encoded = self.inputs.encode(train.features)
        self.notes: dict[str, str] = {}  # what the user should know, by its subject
        labels = self.likelihood.encode(train.labels)
        self.batches = None
        if train.batches is not None:
            self.batches = numbered(check_batches(train.batches, len(train)))
            self._note("batches", confounding(self.likelihood.regressands(labels), self.batches))
        groups = self._groups()
        folds, by_cohort = self._folds(groups)
        self.targets = Targets(self.likelihood, labels, row_weights, folds, groups, by_cohort)
        self.tables = Tables(self.inputs, self.encoded, self.targets, settings)
        self.views = self.tables.views
        if wild := settings.preprocess.wild:
            where = self.inputs.measured, wild, train.names, self.inputs.schema.encoded_names
            self._note("wild", describe_wild_cells(self.encoded, self.sketch[0].view, *where))
        self.panel_search: PanelSearch | None = None
        if size := settings.preprocess.panel:
            # Across cohorts, a marker shows best within each.
            tables = self._aligned_tables() if by_cohort else self.tables
            found = choose_panels(tables, self.main_view, size, train.labels)
            self.tables.panels, self.panel_search = found
        self.validation: tuple[Matrix, NDArray[Any]] | None = None
        if validation is not None:
            encoded = self.inputs.encode(validation.features)
            self.validation = encoded, self.likelihood.encode(validation.labels)
        self.table()  # which refuses values that cannot be scaled

    @property
    def rows(self) -> int:
        return len(self.train)

    @property
    def features(self) -> int:
        """After encoding and screening, without the covariates."""
        settings, count = self.settings.preprocess, int((~self.inputs.is_covariate).sum())
        return min(settings.panel or settings.screen or count, count)

    @property
    def covariates(self) -> int:
        """After encoding."""
        return int(self.inputs.is_covariate.sum())

    @property
    def cross_fitted(self) -> bool:
        return self.settings.weighting.name == "held_out"

    @property
    def main_view(self) -> str:
        """Logarithms where they are called for, and otherwise the first."""
        return "log" if "log" in self.views else self.views[0]

    @cached_property
    def sketch(self) -> tuple[Preparation, NDArray[np.floating]]:
        return sketch(self.encoded, self.inputs.measured)

    def table(self, member: Member | None = None) -> Table:
        """That member's rows; by default, all rows in the main view."""
        if member is None:
            return self.tables.get(self.main_view, None)
        return self.tables.get(member.view, member.fold)

    def architecture(self, member: Member) -> Architecture:
        model = self.settings.model_in(member.stage, is_linear(member.family))
        return Architecture(model, self.likelihood.outputs)

    def fitting_rows(self, fold: int | None) -> NDArray[np.int64]:
        return np.flatnonzero(self.targets.folds != fold)

    def projection(self, member: Member) -> Projection:
        seed = derive_seed(member.seed(self.settings.seed), "projection")
        guide = self._guide(member)
        made = make_projection(member.family, member.dim, guide, self.settings.projection, seed)
        return WithCovariates(made, self.covariates) if self.covariates else made

    def learn_projections(self, members: Iterable[Member]) -> None:
        """Learn ahead, a fold on each core, the bases that `projection` would learn on demand."""
        needs: dict[Guide, set[str]] = {}
        for member in members:
            if member.family in LEARNT:
                needs.setdefault(self._guide(member), set()).add(member.family)
        map_in_threads(lambda g: [g.once(LEARNT[name].learn) for name in needs[g]], list(needs))

    def aligned(self) -> Self | None:
        """The same, with each batch scaled by its own rows; None if that changes nothing."""
        if self.batches is None or not self.batches.any() or not large_batches(self.batches):
            return None
        twin = copy.copy(self)
        twin.tables = self._aligned_tables()
        return twin

    def covariates_only(self) -> Self:
        """On the same folds, with the covariates as the only features."""
        inputs, columns = Inputs(self.inputs.schema).narrowed(self.inputs.covariates)
        twin = copy.copy(self)
        plain = {"covariates": [], "panel": None, "screen": None, "views": ["raw"]}
        twin.settings = self.settings.override({"preprocess": plain, "averaging.min_dim": 1})
        twin.inputs, twin.encoded, twin.views = inputs, self.encoded[:, columns], ("raw",)
        twin.tables = Tables(inputs, twin.encoded, self.targets, twin.settings)
        twin.validation, twin.families = None, ("principal", "linear")
        return twin

    def _guide(self, member: Member) -> Guide:
        return self.tables.guide(self.table(member), member.fold, member.dim)

    def _aligned_tables(self) -> Tables:
        assert self.batches is not None
        return replace(self.tables, batches=large_batches(self.batches), _kept={})

    def _note(self, subject: str, text: str | None) -> None:
        if text:
            self.notes[subject] = text

    def _groups(self) -> NDArray[np.int64]:
        if self.train.groups is not None:
            return numbered(self.train.groups)
        if self.cross_fitted:
            sketched = self.sketch[1] if self.settings.weighting.isolate else None
            if (found := copies(self.encoded, sketched, self.train.strata)) is not None:
                self._note("copies", describe_copies(found, self.train.names))
                return found
        return np.arange(self.rows)

    def _folds(self, groups: NDArray[np.int64]) -> tuple[NDArray[np.int64], bool]:
        """Each row's, and whether they are whole batches."""
        rows = replace(self.train, groups=groups)
        folds = cohort_folds(rows) if self.cross_fitted else np.zeros(self.rows, np.int64)
        by_cohort = self.cross_fitted and folds is not None
        if folds is None:
            folds = rows.folds(self.settings.weighting.folds, self.settings.seed)
        if self.cross_fitted and not folds.any():
            raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
        return folds, by_cohort

    def _check_panel(self) -> None:
        settings, most = self.settings, len(self.inputs.schema.names) - len(self.inputs.covariates)
        if (size := settings.preprocess.panel) is None:
            return
        if size > most:
            raise InputError(f"A panel of {size} is more than the {most} features. Ask for fewer.")
        if not (self.cross_fitted and settings.averaging.refit):
            raise InputError("A panel is chosen within folds and then refitted: use method guided.")
        if settings.preprocess.screen is not None:
            raise InputError("A panel leaves nothing for preprocess.screen to do; give only one.")
