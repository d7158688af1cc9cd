"""The averaged model: what it needs to predict new rows, and how it predicts them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from tqdm import tqdm

from rpvbnn.arrays import Array, Floats, Ints, Mask, Matrix, dense, numbered, row_chunks
from rpvbnn.data.dataset import Features, check_batches
from rpvbnn.data.inputs import FeatureSchema, Inputs
from rpvbnn.data.panel_values import PanelValues
from rpvbnn.data.preparation import (
    CONDENSING,
    LEAST_BATCH,
    VIEW_ROWS,
    Preparation,
    apply_view,
    large_batches,
)
from rpvbnn.likelihoods import Likelihood
from rpvbnn.model.block_terms import BlockTerms
from rpvbnn.model.comparators import Comparator
from rpvbnn.model.equation import Equation
from rpvbnn.model.findings import Findings
from rpvbnn.model.fingerprints import Fingerprints
from rpvbnn.model.mixture import Component, Mixture, precision_on, prediction_device
from rpvbnn.model.profile import Profile, technical_offset, without_common_shift
from rpvbnn.model.samples import Training
from rpvbnn.model.unusual import LACKING, Reference
from rpvbnn.nn.architecture import Architecture
from rpvbnn.outcomes.base import HeldOut, Outcome, Prediction
from rpvbnn.settings import Settings

# Each chunk of rows draws every member's weights anew, so a chunk should be long.
_CELLS_AT_ONCE = 1 << 24
_ROWS_AT_ONCE = 1 << 13
_SECONDS_WITHOUT_A_BAR = 5
_ROWS_COMPARED = 64  # with the training rows, to judge a whole file
_LINEAR_REACH = 0.1  # so near the average sample, a network is about linear
_MOST_LACKING = 2 / 3  # of the outputs' variance, for a row to be judged
_NO_PROFILE = (
    "This model aligns a batch as if it had the training mix of outcomes. Fit it again to allow "
    "for another mix, such as cases only."
)

_Mix = Callable[[Iterable[Tensor]], tuple[Tensor, Tensor, Tensor]]  # see `Mixture.__call__`


@dataclass(frozen=True, eq=False)
class Rows:
    """New samples, as the numbers that a model reads."""

    x: Matrix  # (rows, encoded features)
    aligned: tuple[Ints, ...] = ()  # the rows of each batch that is to be aligned
    absent: Mask | None = None  # (encoded features,): those that the table has no column for

    @property
    def is_aligned(self) -> Mask:
        return np.isin(np.arange(self.x.shape[0]), np.concatenate([[], *self.aligned]))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A fitted model: its weighted members, their preprocessing, and the fit's findings."""

    settings: Settings
    outcome: Outcome
    inputs: Inputs  # all columns of the training table
    preparations: tuple[Preparation, ...]
    components: tuple[Component, ...]
    findings: Findings
    reference: Reference = Reference()  # noqa: RUF009 (it is frozen)
    panel: tuple[str, ...] | None = (
        None  # the only features that it reads, with any references last
    )
    # A second model for aligned new batches, which was fitted on aligned training batches.
    for_batches: "Ensemble | None" = None
    profile: Profile | None = None
    fingerprints: Fingerprints | None = None
    equation: Equation | None = None  # a panel's linear model; there are then no components
    block_terms: BlockTerms | None = None  # of a panel across blocks
    training: Training | None = None
    comparators: Mapping[str, Comparator] = field(default_factory=dict)

    @property
    def likelihood(self) -> Likelihood:
        return self.outcome.likelihood

    @property
    def held_out(self) -> HeldOut | None:
        return self.outcome.held_out

    @property
    def aligned_outcome(self) -> Outcome | None:
        return None if self.for_batches is None else self.for_batches.outcome

    @property
    def main(self) -> "Ensemble":
        """The model whose members and dimension the reports show: with blocks, the main part."""
        return self

    @property
    def calibrates_by_blocks(self) -> bool:
        """Whether its samples differ in their blocks, so that no one threshold holds for all."""
        return False

    @property
    def kept_members(self) -> int:
        return len(self.components)

    @property
    def schema(self) -> FeatureSchema:
        return self.inputs.schema

    @cached_property
    def needed(self) -> tuple[Inputs, Ints]:
        """The columns that prediction reads, and their positions among all encoded columns."""
        if self.panel is None:
            return self.inputs, np.arange(len(self.schema.sources))
        return self.inputs.narrowed(self.panel)

    @property
    def panel_values(self) -> PanelValues | None:
        """The panel's own view, if any part of the model reads it."""
        views = (preparation.view for preparation in self.preparations)
        return next((view for view in views if isinstance(view, PanelValues)), None)

    @property
    def references(self) -> list[str]:
        """The features of the panel whose sum divides the others."""
        if (view := self.panel_values) is None:
            return []
        inputs = self.needed[0]
        sources = inputs.schema.sources[inputs.measured][view.is_reference]
        return [inputs.schema.names[source] for source in sources]

    @property
    def preparation_weights(self) -> Floats:
        """The total weight of the members that read each preparation."""
        if self.equation is not None:
            return np.ones(1)
        places = [c.preparation for c in self.components]
        weights = [c.weight for c in self.components]
        return np.bincount(places, weights, len(self.preparations)).astype(np.float64)

    @property
    def needed_importances(self) -> Floats:
        return self.findings.importances[np.unique(self.schema.sources[self.needed[1]])]

    @property
    def effective_members(self) -> float:
        """1 / Σw²: the number of equally weighted members that would be as concentrated.

        Sketches that span all of one basis are the same projection, and count as one member.
        """
        weights: dict[Hashable, float] = defaultdict(float)
        for c in self.components:
            weights[c.fitted.projection.whole_basis or c] += c.weight
        return float(1 / np.square(list(weights.values()) or [1]).sum())

    @property
    def model_dim(self) -> int:
        """The weighted mean dimension of the members that predict, without any covariates."""
        if self.equation is not None:
            return len(self.panel or ()) - len(self.references)
        members = self.findings.members
        last = members[members["stage"] == members["stage"].max()]
        return round(float(last["weight"] @ last["dim"]))

    @property
    def view_weights(self) -> dict[str, float]:
        """The total weight of each view's members, in descending order."""
        views = [preparation.view.name.split("+") for preparation in self.preparations]
        shares = self.preparation_weights / [len(own) for own in views]
        by_block = pd.DataFrame({"view": views, "weight": shares}).explode("view")
        weights = by_block.groupby("view")["weight"].sum()
        return weights.sort_values(ascending=False, kind="stable").to_dict()

    def architecture(self, linear: bool = False) -> Architecture:
        """Return the architecture of the model's members, which come from the last stage."""
        stage = int(self.findings.members["stage"].max())
        return Architecture(self.settings.model_in(stage, linear), self.likelihood.outputs)

    def rows(self, features: Features, batches: ArrayLike | None = None) -> Rows:
        """Encode new samples. A DataFrame's columns are matched by name, an array's by position.

        With a panel, an array holds all features, or the panel's followed by the covariates.
        """
        by_name = isinstance(features, pd.DataFrame) and self.schema.named
        if self.panel is not None and not by_name:
            features = self._panel_of(features)
        x = self.needed[0].encode(features, self.needed_importances)
        absent = self.needed[0].schema.absent(features) if by_name else None
        named = (
            () if batches is None else large_batches(numbered(check_batches(batches, x.shape[0])))
        )
        return Rows(x, tuple(named), absent)

    def predict(
        self, rows: Features | Rows, accelerator: str | None = None, *, progress: bool = False
    ) -> Prediction:
        """By default, a model that was told to fit on the CPU stays there, and others use auto."""
        if accelerator is None:
            accelerator = "cpu" if self.settings.trainer.accelerator == "cpu" else "auto"
        rows = rows if isinstance(rows, Rows) else self.rows(rows)
        prediction = self._averaged(rows, accelerator, progress)
        if self.profile is None:
            return prediction
        predictive, total = prediction.predictive, prediction.total
        doubt = np.sqrt(self._lacking(rows))[:, None] * self.profile.deviation
        own = self.for_batches or self
        for batch in rows.aligned:
            before = predictive[batch]
            shifts = own._shifts_for_mix(Rows(rows.x[batch], (), rows.absent), before, accelerator)
            predictive[batch] = own.likelihood.moved(before, shifts).mean(0)
            spreads = own.likelihood.uncertainty(
                torch.tensor(np.stack([before, predictive[batch]]))
            )
            total[batch] = (total[batch] + (spreads[1] - spreads[0]).numpy()).clip(0)
            doubt[batch] = np.sqrt(doubt[batch] ** 2 + shifts.var(0))
        aleatoric = np.minimum(prediction.aleatoric, total)
        prediction = replace(prediction, aleatoric=aleatoric, doubt=doubt if doubt.any() else None)
        return self._calibrated_by_blocks(rows, prediction) if self.inputs.blocks else prediction

    def _calibrated_by_blocks(self, rows: Rows, prediction: Prediction) -> Prediction:
        """Give a panel's rows that lack blocks the calibration of the blocks that they have."""
        assert prediction.calibrated_by is not None
        outcomes = [*prediction.others]
        needed = np.isin([*self.inputs.blocks], [*self.needed[0].blocks])
        cases = np.zeros((rows.x.shape[0], len(needed) + 1), dtype=bool)
        cases[:, np.r_[needed, True]] = np.c_[~self.needed[0].present(rows.x), rows.is_aligned]
        for case in np.unique(cases[cases[:, :-1].any(1)], axis=0):
            own = (case[-1] and self.for_batches) or self
            if own.block_terms is not None:
                prediction.calibrated_by[(cases == case).all(1)] = len(outcomes)
                outcomes.append(own.block_terms.calibrated(own.outcome, case[:-1]))
        return replace(prediction, others=outcomes)

    def _averaged(
        self, rows: Rows, accelerator: str, progress: bool = False, reach: float = 1.0
    ) -> Prediction:
        """Average the members, on rows that are moved to `reach` of their way from the mean."""
        count = rows.x.shape[0]
        places = []
        parts = []
        bar = tqdm(total=count, unit=" rows", delay=_SECONDS_WITHOUT_A_BAR, disable=not progress)
        device = prediction_device(accelerator, self.components, *rows.x.shape)
        with bar, torch.no_grad():
            for _, mixture, place, prepared in self.chunks(rows, device):
                moved = prepared if reach == 1 else (reach * x for x in prepared)
                parts.append([tensor.cpu().numpy() for tensor in mixture(moved)])
                places.append(place)
                bar.update(len(place))
        order = np.argsort(np.concatenate(places))
        predictive, total, aleatoric = (np.concatenate(p)[order] for p in zip(*parts, strict=True))
        return Prediction(
            self.outcome,
            predictive,
            total,
            np.minimum(aleatoric, total),
            rows.is_aligned,
            flagged=np.zeros(count, dtype=bool),
            others=() if self.aligned_outcome is None else (self.aligned_outcome,),
            calibrated_by=rows.is_aligned - 1,
        )

    def unusual(self, rows: Rows) -> Array:
        """Say why each row is too unlike the training rows to be judged; "" if it is not."""
        reasons = self.reference.reasons(rows.x, rows.aligned)
        if self.profile is not None:
            reasons[(reasons == "") & (self._lacking(rows) > _MOST_LACKING)] = LACKING
        return reasons

    def has_seen(self, rows: Rows) -> Mask:
        """Mark the rows that the model was fitted on."""
        if self.fingerprints is None or self.reference.preparation is None:
            return np.zeros(rows.x.shape[0], dtype=bool)
        scalings = [self.reference.preparation]
        if rows.x.shape[0] >= LEAST_BATCH:  # the training table may have been standardised since
            scalings.append(scalings[0].aligned(rows.x, CONDENSING))
        return np.any([self.fingerprints.match(s.apply(rows.x, np.float32)) for s in scalings], 0)

    def warnings(self, rows: Rows, batched: bool) -> list[str]:
        """List warnings about new rows as a whole. `batched` says if their batches were named."""
        alone = np.flatnonzero(~rows.is_aligned)
        found = [_NO_PROFILE] if rows.aligned and self.profile is None else []
        if batched and len(alone):
            found.append(
                f"{len(alone):,} samples were not aligned, as their batch has under "
                f"{LEAST_BATCH} rows."
            )
        some = rows.x[alone[:: 1 + len(alone) // _ROWS_COMPARED]]
        return [*found, *filter(None, [self.reference.mismatch(some)])]

    def chunks(
        self, rows: Rows, device: torch.device, cells: int = _CELLS_AT_ONCE
    ) -> Iterator[tuple["Ensemble", _Mix, Ints, Iterator[Tensor]]]:
        """Cut rows into chunks. Yield each one's model, mixture, positions and prepared views.

        The views share one buffer, so use each before taking the next. Allocating fresh memory
        would cost as much as the scaling.
        """
        alone = np.flatnonzero(~rows.is_aligned)
        step = min(max(cells // rows.x.shape[1], 1), _ROWS_AT_ONCE)
        buffer = np.empty((min(step, rows.x.shape[0]), rows.x.shape[1]))
        for places in [alone] * bool(len(alone)) + list(rows.aligned):
            model = self if places is alone else self.for_batches or self
            preparations, settings = model.preparations, model.settings
            if places is not alone:
                batch = rows.x[places]
                preparations = tuple(p.aligned(batch, settings.preprocess) for p in preparations)
            if rows.absent is not None:
                preparations = tuple(p.without(rows.absent) for p in preparations)
            rule = settings.averaging_rule
            mixture: _Mix
            mixture = Mixture(model.components, model.architecture, model.likelihood, rule, device)
            if model.equation is not None:
                mixture = partial(model.equation.mix, model.likelihood)
            for start in range(0, len(places), step):
                some = places[start : start + step]
                x = rows.x[some if rows.aligned else slice(start, start + step)]  # spares a copy
                yield model, mixture, some, _prepared(preparations, x, buffer, device)

    def _lacking(self, rows: Rows) -> Floats:
        """Return the share of the outputs' variance that each row's gaps hide, beyond the usual."""
        sources = self.needed[0].schema.sources
        squares = (self.needed_importances**2 / np.bincount(sources))[sources]
        # A gap hides nothing from the members that read it as a value.
        read = self.preparation_weights @ [one.reads_gaps for one in self.preparations]
        lost = squares * (1 - read * (True if rows.absent is None else ~rows.absent))
        chunks = (dense(rows.x[chunk]) for chunk in row_chunks(rows.x))
        if (view := self.panel_values) is not None:  # a ratio is lost with its reference
            chunks = (apply_view(view, self.needed[0].measured, x) for x in chunks)
        hidden = np.concatenate([np.isnan(x) @ lost for x in chunks])
        usual = self.reference.missing_share
        return ((hidden / (squares.sum() or 1) - usual) / max(1 - usual, 1e-9)).clip(0)

    def _shifts_for_mix(self, batch: Rows, aligned: Floats, accelerator: str) -> Floats:
        """As `Profile.restored`, for a batch's encoded rows and their aligned predictive."""
        assert self.profile is not None
        assert self.findings.effects is not None
        assert self.reference.preparation is not None
        step = 1 + batch.x.shape[0] // VIEW_ROWS
        effects = np.nan_to_num(self.findings.effects.sizes)[self.schema.sources[self.needed[1]]]
        some = dense(batch.x[::step])
        plain = without_common_shift(some, self.reference.preparation, effects)
        offsets = [technical_offset(plain, one, effects) for one in self.preparations]
        offset = float(self.preparation_weights @ offsets)

        def outputs(rows: Rows, reach: float = 1.0) -> Floats:
            found = self._averaged(rows, accelerator, reach=reach)
            return self.likelihood.location(found.predictive)

        own = self.likelihood.location(aligned)
        linear = outputs(Rows(some, (np.arange(len(some)),), batch.absent), _LINEAR_REACH)
        removed = outputs(replace(batch, x=plain)).mean(0) - own[::step].mean(0)
        return self.profile.restored(own, linear, removed, offset)

    def _panel_of(self, features: Features) -> Features:
        names, wanted = self.schema.names, self.needed[0].schema.names
        if features.shape[1] != len(names):
            names = (*(self.panel or ()), *self.inputs.covariates)
        if features.shape[1] != len(names):
            return features  # for `encode` to refuse
        places = pd.Index(names).get_indexer(pd.Index(wanted))
        if isinstance(features, pd.DataFrame):
            return features.iloc[:, places]
        return features[:, places]


def _prepared(
    preparations: Sequence[Preparation], x: Matrix, buffer: Floats, device: torch.device
) -> Iterator[Tensor]:
    views = (torch.from_numpy(p.apply(x, np.float64, buffer)) for p in preparations)
    return (view.to(device, precision_on(device)) for view in views)
