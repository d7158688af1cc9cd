"""The training rows and settings, prepared once for all members. Test rows never get here."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rpvbnn.arrays import (
    Array,
    Floats,
    Floats32,
    Ints,
    Matrix,
    Reals,
    numbered,
)
from rpvbnn.data import preparation
from rpvbnn.data.copies import copies_by_blocks, describe_copies, effective_sizes
from rpvbnn.data.dataset import Dataset, check_batches, cohort_folds, fitting_rows
from rpvbnn.data.inputs import Inputs
from rpvbnn.data.outliers import describe_outliers
from rpvbnn.data.preparation import Preparation
from rpvbnn.data.view_choice import main_view
from rpvbnn.data.views import View
from rpvbnn.devices import resolve_device
from rpvbnn.errors import InputError
from rpvbnn.io.names import examples
from rpvbnn.likelihoods.base import Targets
from rpvbnn.model.findings import PanelSearch
from rpvbnn.model.members import Member
from rpvbnn.nn.architecture import Architecture
from rpvbnn.outcomes.adjustment import adjusters, confounding
from rpvbnn.outcomes.base import Choices, HeldOut
from rpvbnn.projections.basis import Projection, WithCovariates
from rpvbnn.projections.families import (
    LEARNT,
    across_blocks,
    chosen_families,
    is_linear,
    make_projection,
)
from rpvbnn.projections.guide import Guide
from rpvbnn.seeds import derive_seed
from rpvbnn.settings import Settings
from rpvbnn.threads import map_in_threads
from rpvbnn.training.block_sets import BlockSet, block_sets
from rpvbnn.training.tables import ScaledRows, Tables

ALIGNED = "aligned"
COVARIATES = "covariates"
FOLDS = "folds"
# A scaled copy of the table in float32, the part of it that a fold works on, and that fold's bases.
_BYTES_A_CELL = 9


class Problem:
    """The training rows and the settings, prepared once for all members.

    Args:
        train: The only rows that shape the fit.
        settings: All settings.
        choices: What the user asked of the outcome.
        folds: How many folds to split the rows into, if the method holds any out.
        validation: Rows that are only scored; they shape no scaling, projection or weight.
    """

    def __init__(
        self,
        train: Dataset,
        settings: Settings,
        choices: Choices = Choices(),
        *,
        folds: int | None = None,
        validation: Dataset | None = None,
    ) -> None:
        self.train = train
        self.settings = settings
        self.name = ""  # which `variant` of the rows this is; "" for the rows as given
        self.block_set = ""  # which of `block_sets` this is; "" for the whole table
        self.search_is_trained = False  # as by a sweep's jobs, before the method is run
        self.families = chosen_families(settings.projection)
        # With `auto`, `gate.device_for` moves the stages that are large to a GPU.
        self.device = resolve_device(settings.trainer.accelerator, small=True)
        self.outcome = replace(train.kind.learn(train.labels, choices), name=train.label_name)
        if choices.specificity is not None and folds is None:
            raise InputError("A specificity is set on held-out rows, so use the guided method.")
        inputs = Inputs.learn(train.features, settings.preprocess.covariates, train.blocks)
        _check_memory(len(train), len(inputs.measured))
        self.inputs, self.encoded = inputs.with_limits(train.features, settings.preprocess.limits)
        if self.inputs.blocks and settings.preprocess.panel:
            self._hide_absent_blocks()
        self.notes: dict[str, str] = {}  # what the user should know, by its subject
        self.batches = None
        if train.batches is not None:
            self.batches = numbered(check_batches(train.batches, len(train)))
        self._choices = choices
        self._holds_out = folds is not None
        # Blocks are scored on folds, whatever the method.
        split = self._split(folds or (settings.weighting.folds if self.inputs.blocks else None))
        self._choose_scale(groups=split[1])
        self.likelihood = self.outcome.likelihood
        labels = self.likelihood.encode(train.labels)
        self.targets = Targets(self.likelihood, labels, np.ones(len(labels), np.float32), *split)
        if self.batches is not None:
            self._note("batches", confounding(self.likelihood.regressands(labels), self.batches))
        self._mix: Floats32 | float = 1.0
        self._whole: Problem | None = None  # of a set of blocks
        self._weigh_rows(searching=True)
        self.tables = Tables(self.inputs, self.encoded, self.targets, self.settings)
        self.views = self.tables.views
        self.block_sets = self._find_block_sets()
        self.panel_search: PanelSearch | None = None
        self.validation: tuple[Matrix, Array] | None = None
        if validation is not None:
            encoded = self.inputs.encode(validation.features)
            self.validation = encoded, self.likelihood.encode(validation.labels)
        self.tested: dict[str, Any] = {}  # the features' tests by `block_set`, shared by all twins
        self._variants: dict[str, Problem] = {}
        self._on_blocks: dict[str, Problem] = {}
        self._note_outliers()
        self.table()  # which refuses values that cannot be scaled

    @property
    def rows(self) -> int:
        return len(self.train)

    @property
    def features(self) -> int:
        """The number of features after encoding and screening, without the covariates."""
        settings = self.settings.preprocess
        count = int((~self.inputs.is_covariate & ~self.inputs.unused).sum())
        panels = self.tables.panels
        return len(panels[None]) if panels else min(settings.screen or count, count)

    @property
    def covariates(self) -> int:
        """The number of encoded columns that are covariates."""
        return int(self.inputs.is_covariate.sum())

    @property
    def weighs_classes(self) -> bool:
        return self._choices.class_weight is not None

    @property
    def main_view(self) -> str:
        return main_view(self.views)

    @cached_property
    def condensed(self) -> tuple[Preparation, Reals]:
        return preparation.condense(self.encoded, self.inputs)

    @property
    def has_batches(self) -> bool:
        """Whether the rows come from more than one batch."""
        return self.batches is not None and bool(self.batches.any())

    @property
    def is_adjusted(self) -> bool:
        """Whether batches or covariates may tell something of the outcome without the features."""
        return bool(self.covariates) or self.has_batches

    @property
    def baseline(self) -> str:
        """Name the prediction without features, which the features are judged against."""
        known = [examples(self.inputs.covariates, 8)] if self.covariates else []
        if self.has_batches:
            known.append("each batch's mix of outcomes")
        return f"a guess from {' and '.join(known)} alone" if known else "a guess without features"

    @property
    def adjusters(self) -> Floats:
        """The batches' indicators and the scaled covariates. Shape (rows, columns)."""
        if not self.covariates:
            return adjusters(self.rows, self.batches)
        covariates = self.encoded[:, self.inputs.is_covariate]
        none = np.zeros(self.covariates, dtype=bool)
        scaled = Preparation.learn(covariates, View.learn, none, preparation.CONDENSING)[1]
        return adjusters(self.rows, self.batches, scaled)

    def table(self, member: Member | None = None) -> ScaledRows:
        """Return a member's scaled rows or, by default, all rows in the main view."""
        if member is None:
            return self.tables.get(self.main_view, None)
        return self.on_blocks(member.blocks).tables.get(member.view, member.fold)

    def architecture(self, member: Member) -> Architecture:
        return self.architecture_in(member.stage, is_linear(member.family))

    def architecture_in(self, stage: int, linear: bool) -> Architecture:
        return Architecture(self.settings.model_in(stage, linear), self.likelihood.outputs)

    def in_stage(self, stage: int) -> "Problem":
        """Return the problem with the row weights of that stage's members."""
        if stage == 1 or self.settings.averaging.neighborhood is not None:
            return self
        twin = copy.copy(self)
        twin._weigh_rows(searching=False)
        return twin

    def fitting_rows(self, fold: int | None) -> Ints:
        return fitting_rows(self.targets.folds, self.targets.groups, fold)

    def held_out(self, predictive: Floats, covariates_only: Floats | None = None) -> HeldOut:
        """Pair held-out predictions of the rows with their labels, groups and batches."""
        train, targets = self.train, self.targets
        batches = None if train.batches is None else np.asarray(train.batches).astype(str)
        design = targets.groups, batches, targets.by_cohort
        return HeldOut(predictive, train.labels, *design, covariates_only, targets.folds)

    def projection(self, member: Member) -> Projection:
        seed = derive_seed(member.seed(self.settings.seed), "projection")
        guide = self._guide(member)
        made = make_projection(member.family, member.dim, guide, self.settings.projection, seed)
        return WithCovariates(made, self.covariates) if self.covariates else made

    def learn_projections(self, members: Iterable[Member]) -> None:
        """Learn these members' bases in advance, so that they can be learnt in parallel."""
        learnt = [member for member in members if member.family in LEARNT]
        # The pilot of `rotation` is the slowest job, and `sparse` would wait for it.
        learnt.sort(key=lambda member: (member.family != "rotation", member.family))
        jobs = dict.fromkeys((self._guide(m), LEARNT[m.family].learn) for m in learnt)
        map_in_threads(lambda job: Guide.once(*job), list(jobs))

    @property
    def aligned_batches(self) -> list[Ints]:
        """The rows of each batch that the `ALIGNED` variant scales; none with only one batch."""
        if self.batches is None or not self.batches.any():
            return []
        return preparation.large_batches(self.batches)

    def variant(self, name: str) -> "Problem":
        """Return the same rows and folds with each batch `ALIGNED`, or with only `COVARIATES`.

        `FOLDS` changes nothing. It sets apart the members that only score the blocks.
        """
        if name == self.name:
            return self
        if name not in self._variants:
            twin = self._variants[name] = self.with_settings({})
            twin.name = name
            if name == ALIGNED:
                twin.tables = self.tables.aligned(self.aligned_batches)
            elif name == COVARIATES:
                twin._keep_only_covariates()
        return self._variants[name]

    @property
    def parts(self) -> list["Problem"]:
        """The problems that each get a model: one for each set of blocks, or else this one.

        A panel spans the blocks, so it has one model.
        """
        if self.block_set or not self.block_sets or self.settings.preprocess.panel:
            return [self]
        return [self.on_blocks(name) for name in self.block_sets]

    def on_blocks(self, name: str) -> "Problem":
        """Return the rows and features of one of `block_sets`, with the same outcome and folds."""
        if name in ("", self.block_set):
            return self
        whole = self._whole or self
        if name not in whole._on_blocks:
            twin = whole._on_blocks[name] = whole.with_settings({})
            twin._keep_only_blocks(name, whole)
        return whole._on_blocks[name]

    def with_settings(self, changes: Mapping[str, Any]) -> "Problem":
        """Return a copy with changed settings. Those that prepared the rows must not change."""
        twin = copy.copy(self)
        twin.settings = self.settings.override(changes)
        twin._variants = {}
        twin._on_blocks = {}
        return twin

    def _find_block_sets(self) -> dict[str, BlockSet]:
        inputs = self.inputs
        if not inputs.blocks:
            return {}
        present = inputs.present(self.encoded)
        sets = block_sets([*inputs.blocks], present, self.train, self.targets.groups)
        if unused := [block for block in inputs.blocks if block not in sets]:
            self.notes["unused blocks"] = (
                f"Not used, as too few samples have them, or hardly any of one outcome: the blocks "
                f"{examples(unused)}."
            )
        if inputs.unused.any():
            names = np.array(inputs.schema.encoded_names)[inputs.unused]
            self.notes["unused columns"] = f"Not used, as they are in no block: {examples(names)}."
        return sets

    def _hide_absent_blocks(self) -> None:
        """A panel gives an absent block its means, which a hidden layer or `gaps` could tell."""
        views = [view for view in self.settings.preprocess.views if view != "gaps"] or ["rank"]
        self.settings = self.settings.override({"preprocess.views": views})
        linear = tuple(filter(is_linear, self.families))
        if linear and not self.inputs.present(self.encoded).all():
            self.families = linear
            self.settings = self.settings.override({"projection.families": linear})

    def _keep_only_blocks(self, name: str, whole: "Problem") -> None:
        own = whole.block_sets[name]
        rows, targets = own.rows, whole.targets
        self.block_set = name
        self._whole = whole
        # Classes are weighed as in the whole table, whose mix the set's factors restore.
        everyone = np.ones(whole.rows, np.float32)
        mix = (
            own.factors
            * self.outcome.row_weights(whole.train.labels, self._choices, everyone)[rows]
        )
        self._mix = mix / mix.mean()
        self._choices = replace(self._choices, class_weight=None)
        self.train = whole.train.take(rows)
        features = (feature for block in own.blocks for feature in whole.inputs.blocks[block])
        self.inputs, columns = whole.inputs.narrowed(features)
        self.encoded = whole.encoded[rows][:, columns]
        self.batches = None if whole.batches is None else numbered(whole.batches[rows])
        vars(self).pop("condensed", None)
        groups = numbered(targets.groups[rows])
        folds = np.unique(targets.folds[rows], return_inverse=True)[1]
        fitting = (self.train.strata[fitting_rows(folds, groups, f)] for f in np.unique(folds))
        by_cohort = targets.by_cohort
        if any(len(set(strata)) < 2 for strata in fitting):
            count = self.settings.weighting.folds  # as when only one cohort has the blocks
            folds = replace(self.train, groups=groups).folds(count, self.settings.seed)
            by_cohort = False
        labels = targets.labels[rows]
        self.targets = Targets(self.likelihood, labels, own.factors, folds, groups, by_cohort)
        self._weigh_rows(searching=True)
        self.tables = Tables(self.inputs, self.encoded, self.targets, self.settings)
        self.views = self.tables.views
        if len(own.blocks) > 1:  # to save time, as each block's own model tries the other views
            self.views = (self.main_view,)
            self.families = across_blocks(self.families)
        if whole.validation is not None:
            encoded, labels = whole.validation
            has = self.inputs.present(encoded[:, columns]).all(1)
            self.validation = (encoded[has][:, columns], labels[has]) if has.any() else None

    def _note_outliers(self) -> None:
        if not (limit := self.settings.preprocess.wild):
            return
        singles = [
            self.on_blocks(block) for block in self.inputs.blocks if block in self.block_sets
        ]
        for own in singles or [self]:
            where = own.inputs.measured, limit, own.train.names, own.inputs.schema.encoded_names
            outliers = describe_outliers(own.encoded, own.condensed[0].view, *where)
            self._note(f"wild {own.block_set}".strip(), outliers)

    def _choose_scale(self, groups: Ints) -> None:
        """Let the outcome choose its scale, from at most one row of each group."""
        if (view := self.settings.preprocess.outcome_view) != "raw":
            rows = np.unique(groups, return_index=True)[1]
            self.outcome = self.outcome.on_best_scale(
                self.condensed[1], self.train.labels, rows, forced=view == "log"
            )

    def _weigh_rows(self, *, searching: bool) -> None:
        """Set the rows' weights in the likelihood, from their groups and classes.

        The search's ELBOs judge the signal, so there no group or row may count more than once:
        memorising it would pass for evidence. Stage 2 only predicts, so it has the class weights
        in full, and a group counts for more if its rows differ.
        """
        targets, weighting = self.targets, self.settings.weighting
        by_elbo = not self._holds_out  # held-out scores count a group once anyway
        shares = np.ones(self.rows, np.float32)
        if by_elbo and weighting.groups_once:
            shares = self.likelihood.unit_weights(targets.labels, targets.groups)
            if not searching and shares.min() < 1:
                units = self.likelihood.units(targets.labels, targets.groups)
                shares = shares * effective_sizes(self.condensed[1], units)
        factors = self.outcome.row_weights(self.train.labels, self._choices, shares) * self._mix
        if by_elbo and searching and weighting.signal_odds:
            factors = factors / factors.max()
        self.likelihood = self.likelihood.weighted(shares)
        self.targets = replace(targets, likelihood=self.likelihood, row_weights=shares * factors)

    def _keep_only_covariates(self) -> None:
        plain = {"covariates": [], "panel": None, "screen": None, "views": ["raw"]}
        self.settings = self.settings.override({"preprocess": plain, "averaging.min_dim": 1})
        self.inputs, columns = Inputs(self.inputs.schema).narrowed(self.inputs.covariates)
        self.encoded = self.encoded[:, columns]
        self.tables = Tables(self.inputs, self.encoded, self.targets, self.settings)
        self.views = ("raw",)
        self.validation = None

    def _guide(self, member: Member) -> Guide:
        return self.tables.guide(self.table(member), member.fold, member.dim)

    def _note(self, subject: str, text: str | None) -> None:
        if text:
            self.notes[subject] = text

    def _split(self, count: int | None) -> tuple[Ints, Ints, bool]:
        """Return each row's fold and group, and whether the folds are whole batches."""
        train = self.train
        groups = np.arange(self.rows) if train.groups is None else numbered(train.groups)
        if train.groups is None and (count or self.settings.weighting.groups_once):
            search = self.settings.weighting.isolate
            condensed = self.condensed[1] if search else None
            found = copies_by_blocks(self.encoded, self.inputs, condensed, train.strata, search)
            if found is not None:
                self._note("copies", describe_copies(found, train.names))
                groups = found
        if count is None:
            return np.zeros(self.rows, np.int64), groups, False
        grouped = replace(train, groups=groups)
        cohorts = cohort_folds(grouped, self.settings.weighting.spare_rows)
        folds = grouped.folds(count, self.settings.seed) if cohorts is None else cohorts
        if not folds.any():
            raise InputError("All rows are in one group, so none can be held out. Drop the groups.")
        return folds, groups, cohorts is not None


def _check_memory(rows: int, features: int) -> None:
    import psutil

    needed = _BYTES_A_CELL * rows * features
    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"Fitting {rows:,} × {features:,} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB are free. Leave out rare or constant features, or use a larger "
            "machine."
        )
