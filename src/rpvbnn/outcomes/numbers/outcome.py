"""A number as an outcome: its labels, scores and prediction intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import torch
from scipy.special import ndtri

from rpvbnn.arrays import Array, Floats, Ints, Labels, Mask, Predictive, Reals
from rpvbnn.display.page import Card
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Gaussian
from rpvbnn.outcomes import base, coefficients
from rpvbnn.outcomes.base import Baseline, Choices, Outcome, Prediction, Request, Scored
from rpvbnn.outcomes.numbers import report
from rpvbnn.outcomes.numbers.scale import best_scale
from rpvbnn.outcomes.scores import format_quartiles

_ROWS_A_STRATUM = 10
_MOST_STRATA = 5
_ALPHAS_SHOWN = (0.5, 0.2, 0.1, 0.05)


@dataclass(frozen=True, eq=False)
class Numbers(Outcome):
    task = "regression"
    likelihood_type = Gaussian
    leading = tabulated = printed = tiled = ("r2", "rmse", "mae")
    chance = 0.0
    plotted = ("r2", "rmse")
    studied = ("rmse", "r2")
    stratified_by = "ranges of the outcome"
    likelihood_name = "a Gaussian likelihood"
    effect_size_name = "its correlation with the outcome"
    linear_model_name = "regression"

    likelihood: Gaussian

    @classmethod
    def learn(cls, labels: Labels, choices: Choices) -> Self:
        cls._refuse(choices)
        values = labels.astype(np.float64)
        if not np.isfinite(values).all():
            raise InputError("The outcome has missing or infinite values. Leave those rows out.")
        if np.ptp(values) == 0:
            rows = "1 sample" if len(values) == 1 else f"all {len(values)} samples"
            raise InputError(
                f"The outcome is {values[0]:g} in {rows}, so there is nothing to predict. "
                "Check which column it is."
            )
        return cls(Gaussian.learn(values))

    def on_best_scale(self, x: Reals, labels: Labels, rows: Ints, *, forced: bool) -> Self:
        return replace(self, likelihood=best_scale(x, labels.astype(np.float64), rows, forced))

    @classmethod
    def strata(cls, labels: Labels) -> Ints:
        """Cut the outcome into ranges that hold equally many rows."""
        count = min(max(len(labels) // _ROWS_A_STRATUM, 1), _MOST_STRATA)
        return np.argsort(np.argsort(labels, kind="stable")) * count // len(labels)

    @classmethod
    def labels_from(cls, y: Array, loader: str) -> Labels:
        return super().labels_from(y, loader).astype(np.float64)

    @classmethod
    def describe(cls, labels: Labels) -> str:
        span = f"from {labels.min():g} to {labels.max():g}"
        return f"values {span}, with a median of {np.median(labels):g}"

    def tally(self, labels: Labels) -> dict[str, str]:
        name = self.name or "Outcome"
        return {
            f"{name}, median (quartiles)": format_quartiles(labels),
            f"{name}, range": f"{labels.min():.4g} to {labels.max():.4g}",
        }

    def scores(self, scored: Scored) -> dict[str, float]:
        """Within batches, R² is of the differences between a batch's rows, and not of its level."""
        errors = self.likelihood.expected(scored.predictive) - scored.labels
        squared = np.square(errors).mean()
        unexplained = squared if scored.batches is None else errors.var()
        return {
            "r2": 1 - unexplained / scored.labels.var() if np.ptp(scored.labels) else np.nan,
            "rmse": np.sqrt(squared),
            "mae": np.abs(errors).mean(),
        }

    def information(self, labels: Labels) -> float:
        return float(len(labels) * labels.var())

    def calibration_line(self, scored: Scored, own: Prediction) -> dict[str, Floats]:
        expected = self.likelihood.expected(scored.predictive)
        return {
            "slope": coefficients.slope(scored, "Gaussian", scored.labels, expected),
            "intercept": coefficients.intercept(scored, "Gaussian", scored.labels, expected),
        }

    def covered(self, own: Prediction, labels: Labels, request: Request) -> Mask:
        return report.holds(self.intervals(own, request), labels)

    def restated(self, prediction: Prediction) -> Predictive:
        """Keep the expected outcome, as each fit chooses and standardises its own scale."""
        own = cast(Gaussian, prediction.outcome.likelihood)
        whole = self.likelihood
        mean = (whole.working(own.expected(prediction.predictive)) - whole.mean) / whole.deviation
        return np.c_[mean, mean**2]

    def intervals(self, prediction: Prediction, request: Request) -> Floats:
        """Return the ends (rows, 2) of intervals that miss the outcome with probability alpha.

        With held-out rows they are conformal, and otherwise Gaussian. A flagged row's has no ends.
        """
        likelihood = self.likelihood
        multiple = prediction.each(lambda own, p: np.full(len(p), own.multiple(request.alpha)))
        variance = prediction.total
        if prediction.doubt is not None:  # the total holds some of it already
            doubted = prediction.aleatoric + (likelihood.deviation * prediction.doubt[:, 0]) ** 2
            variance = np.maximum(variance, doubted)
        reach = np.outer(multiple * np.sqrt(variance), [-1, 1])
        ends = likelihood.centre(prediction.predictive)[:, None] + reach
        open_ended = prediction.flagged[:, None] | np.isinf(ends)
        return np.where(open_ended, [-np.inf, np.inf], likelihood.original(torch.tensor(ends)))

    def expected(self, prediction: Prediction) -> Floats:
        """Return the predicted outcomes (rows,), in their own units."""
        return prediction.each(lambda own, predictive: own.likelihood.expected(predictive))

    def multiple(self, alpha: float) -> float:
        """Return an interval's half-width, in predictive standard deviations."""
        if (held := self.held_out) is None:
            return ndtri(1 - alpha / 2)
        spread = self.likelihood.uncertainty(torch.tensor(held.predictive)).sqrt().numpy()
        errors = self.likelihood.centre(held.predictive) - self.likelihood.working(held.labels)
        weights = self.likelihood.unit_weights(held.labels, held.groups)
        return -base.conformal_quantile(-np.abs(errors) / spread, weights, alpha)

    def columns(self, prediction: Prediction, request: Request) -> dict[str, Any]:
        ends = self.intervals(prediction, request)
        # An open end is left blank, as a spreadsheet would take -inf for a formula.
        low, high = np.nan_to_num(ends, posinf=np.nan, neginf=np.nan).T
        return {"prediction": self.expected(prediction), "low": low, "high": high}

    def cards(self, scored: Scored, own: Prediction | None, request: Request) -> list[Card]:
        expected = self.likelihood.expected(scored.predictive)
        if own is None:
            return report.cards(scored, expected, None, request)
        levels = map(Request, sorted({*_ALPHAS_SHOWN, request.alpha}, reverse=True))
        intervals = {one.level: self.intervals(own, one) for one in levels}
        cards = report.cards(scored, expected, intervals[request.level], request)
        return [*cards, report.coverage_card(scored, intervals)]

    def score_note(self, scored: Scored) -> str:
        units = f"the units of '{self.name}'" if self.name else "the outcome's units"
        note = f"The root mean square (RMSE) and mean absolute (MAE) errors are in {units}."
        return note + " R² leaves out each batch's mean error." * (scored.batches is not None)

    def scale_note(self) -> str:
        if (offset := self.likelihood.offset) is None:
            return ""
        logged = f"outcome {'+' if offset > 0 else '-'} {abs(offset):.3g}" if offset else "outcome"
        return (
            f"The outcome is skewed, so log({logged}) was fitted. Predictions, intervals and "
            "scores are in the outcome's own units."
        )

    def line_note(self) -> str:
        return "linear regressions of the observed on the predicted values"

    def fit_note(self) -> str:
        if self.held_out is None:
            return "Prediction intervals are Gaussian, with a noise from the training errors."
        return "Conformal prediction intervals were calibrated on the cross-validated errors."

    def linear_terms(
        self, outputs: Floats, targets: Array, weights: Floats
    ) -> tuple[Floats, Floats]:
        return targets[:, None] - outputs, np.ones_like(outputs)

    @classmethod
    def baselines(cls) -> Mapping[str, Baseline]:
        from rpvbnn.outcomes.numbers.baselines import BASELINES  # scikit-learn is slow to import

        return BASELINES
