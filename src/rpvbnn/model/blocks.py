"""The model of a table with blocks: an ordinary model for each set of blocks, and their fusion."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from rpvbnn.arrays import Array, Floats, Ints, Mask
from rpvbnn.data.dataset import Features
from rpvbnn.data.preparation import LEAST_BATCH
from rpvbnn.model.ensemble import Ensemble, Rows
from rpvbnn.model.fusion import Fusion, pooled
from rpvbnn.model.unusual import EMPTY
from rpvbnn.outcomes.base import Outcome, Prediction

SCORE_COLUMNS = ("alone", "alone_low", "alone_high", "loss_without", "loss_low", "loss_high")


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockModel(Ensemble):
    """Predicts each row by the parts whose blocks it has. It has no members but theirs.

    Its `for_batches` has no parts either, only the fusion and calibration of the aligned ones.
    """

    parts: Mapping[str, Ensemble]  # by the name of their set; that of a single block is its own
    fusion: Fusion
    scores: Floats | None = None  # (blocks, `SCORE_COLUMNS`), of the outcome's headline score

    @cached_property
    def shares(self) -> Floats:
        """Each part's share of the weight, for a sample that has every block."""
        weights = self.fusion.weights(self.outcome, np.ones(len(self.fusion.sets), dtype=bool))
        return (weights + 1e-9) / (weights + 1e-9).sum()

    @property
    def main(self) -> Ensemble:
        return [*self.parts.values()][self.shares.argmax()]

    @property
    def calibrates_by_blocks(self) -> bool:
        return not self.fusion.fitted.all()

    @property
    def kept_members(self) -> int:
        return sum(part.kept_members for part in self.parts.values())

    @property
    def effective_members(self) -> float:
        each = [part.effective_members for part in self.parts.values()]
        return float(1 / (self.shares**2 / each).sum())

    @property
    def model_dim(self) -> int:
        return self.main.model_dim

    @property
    def view_weights(self) -> dict[str, float]:
        each = pd.DataFrame([part.view_weights for part in self.parts.values()]).fillna(0)
        return (self.shares @ each).sort_values(ascending=False, kind="stable").to_dict()

    def split(self, rows: Rows) -> Iterator[tuple[int, Ensemble, Ints, Rows]]:
        """Yield each part that some rows can use: its index, itself, their places, and the rows."""
        choices = self.fusion.choices(self.inputs.present(rows.x))
        for index, part in enumerate(self.parts.values()):
            if len(places := np.flatnonzero(choices[:, index])):
                columns = self.inputs.narrowed(part.schema.names)[1]
                batches = [np.flatnonzero(np.isin(places, batch)) for batch in rows.aligned]
                aligned = tuple(batch for batch in batches if len(batch) >= LEAST_BATCH)
                absent = None if rows.absent is None else rows.absent[columns]
                yield index, part, places, Rows(rows.x[places][:, columns], aligned, absent)

    def cases(self, rows: Rows) -> Iterator[tuple[Mask, Floats, Outcome]]:
        """Yield each set of rows that use the same parts, with their weights and calibration."""
        cases = np.c_[self.fusion.choices(self.inputs.present(rows.x)), rows.is_aligned]
        for case in np.unique(cases, axis=0):
            own = (
                self.for_batches if case[-1] and isinstance(self.for_batches, BlockModel) else self
            )
            weights = own.fusion.weights(own.outcome, case[:-1])
            outcome = self.outcome if own.held_out is None else own.outcome
            if weights.any() and own.held_out is not None:
                outcome = own.fusion.calibrated(outcome, case[:-1])
            elif weights.any() and not outcome.likelihood.relative:
                outcome = [*self.parts.values()][weights.argmax()].outcome
            yield (cases == case).all(1), weights, outcome

    def predict(
        self, rows: Features | Rows, accelerator: str | None = None, *, progress: bool = False
    ) -> Prediction:
        rows = rows if isinstance(rows, Rows) else self.rows(rows)
        count = rows.x.shape[0]
        predictive = self.likelihood.guess(count)
        each = np.stack([predictive] * len(self.parts))
        doubts = np.zeros((len(self.parts), *self.likelihood.location(predictive).shape))
        epistemics = np.zeros((len(self.parts), count))
        for index, part, places, own in self.split(rows):
            found = part.predict(own, accelerator, progress=progress)
            each[index, places] = found.predictive
            epistemics[index, places] = found.epistemic
            doubts[index, places] = 0 if found.doubt is None else found.doubt
        total, epistemic = np.zeros((2, count))
        doubt = np.zeros(doubts.shape[1:])
        outcomes: list[Outcome] = []
        calibrated_by = np.zeros(count, np.int64)
        for alike, weights, outcome in self.cases(rows):
            predictive[alike] = pooled(self.likelihood, each[:, alike], weights)
            total[alike] = outcome.likelihood.uncertainty(torch.tensor(predictive[alike])).numpy()
            epistemic[alike] = weights @ epistemics[:, alike] / (weights.sum() or 1)
            doubt[alike] = np.tensordot(weights, doubts[:, alike], 1)
            calibrated_by[alike] = len(outcomes)
            outcomes.append(outcome)
        return Prediction(
            self.outcome,
            predictive,
            total,
            (total - epistemic).clip(0),
            rows.is_aligned,
            flagged=np.zeros(count, dtype=bool),
            others=outcomes,
            calibrated_by=calibrated_by,
            doubt=doubt if doubt.any() else None,
        )

    def unusual(self, rows: Rows) -> Array:
        """Each block is judged on its own, and named in the reason."""
        reasons = np.full(rows.x.shape[0], EMPTY, dtype=object)
        reasons[self.fusion.choices(self.inputs.present(rows.x)).any(1)] = ""
        for block, part, places, own in self._singles(rows):
            for place, reason in zip(places, part.unusual(own), strict=True):
                if reason:
                    reasons[place] += f"{'; ' * bool(reasons[place])}{block}: {reason}"
        return reasons

    def has_seen(self, rows: Rows) -> Mask:
        seen = np.zeros(rows.x.shape[0], dtype=bool)
        for _, part, places, own in self._singles(rows):
            seen[places] |= part.has_seen(own)
        return seen

    def warnings(self, rows: Rows, batched: bool) -> list[str]:
        return [
            f"In the block {block}: {warning}"
            for block, part, _, own in self._singles(rows)
            for warning in part.warnings(own, batched)
        ]

    def _singles(self, rows: Rows) -> Iterator[tuple[str, Ensemble, Ints, Rows]]:
        for _, part, places, own in self.split(rows):
            if len(part.inputs.blocks) == 1:
                yield next(iter(part.inputs.blocks)), part, places, own


def block_table(model: Ensemble) -> pd.DataFrame | None:
    """Tabulate each block's rows, importance and held-out scores, if the model has those."""
    blocks = pd.Index([*model.inputs.blocks], name="block")
    if isinstance(model, BlockModel):
        scores = model.scores
        rows = pd.Series(model.fusion.fitted.sum(0), [*model.parts])
    elif model.block_terms is not None:
        scores = model.block_terms.scores
        rows = pd.Series(model.block_terms.present.sum(0), blocks)
    else:
        return None
    table = pd.DataFrame(scores, blocks, list(SCORE_COLUMNS))
    importances = pd.Series(model.findings.importances).groupby(model.inputs.feature_blocks).sum()
    table.insert(0, "importance", importances)
    table.insert(0, "rows", rows.reindex(blocks, fill_value=0))
    table.attrs["score"] = model.outcome.headline
    return table
