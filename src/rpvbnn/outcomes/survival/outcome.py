"""A right-censored time as an outcome: its labels, concordance, curves and risk groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import ArrayLike

from rpvbnn.arrays import Array, Floats, Ints, Labels, Predictive
from rpvbnn.display.page import Card, listed
from rpvbnn.display.plots import ColourKey, quantile_bins
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions, Table
from rpvbnn.likelihoods import Survival
from rpvbnn.likelihoods.survival import cumulative_hazard
from rpvbnn.outcomes import coefficients
from rpvbnn.outcomes.base import (
    Baseline,
    Choices,
    EquationForm,
    Event,
    HeldOut,
    Outcome,
    Prediction,
    Request,
    Scored,
)
from rpvbnn.outcomes.survival import censoring, report

RECORD = np.dtype([("event", bool), ("time", np.float64)])  # of one label
_PAIRS_AT_ONCE = 1 << 22
_TIME_STRATA = 5
_LEAST_EXPECTED = 1e-9
_CENSORED_COLOUR = (197 / 255, 204 / 255, 212 / 255, 1.0)


@dataclass(frozen=True, eq=False)
class SurvivalTimes(Outcome):
    task = "survival"
    likelihood_type = Survival
    leading = tabulated = plotted = tiled = ("concordance",)
    chance = 0.5
    printed = ("concordance", "log_loss")
    studied = ("log_loss", "concordance")
    stratified_by = "event"
    likelihood_name = "a proportional hazards likelihood"
    effect_size_name = "its correlation with the martingale residuals"
    linear_model_name = "Cox"
    predicted_name = "risk"
    moved_name = "the risk"

    likelihood: Survival

    @classmethod
    def learn(cls, labels: Labels, choices: Choices) -> Self:
        cls._refuse(choices)
        if not labels["event"].any():
            raise InputError(
                "No training row has an event: all are censored. Check the event column."
            )
        if labels["event"].all() and not np.ptp(labels["time"]):
            raise InputError("All times are equal, so there is nothing to predict. Check them.")
        times = np.unique(np.r_[labels["time"][labels["event"]], labels["time"].max()])
        clock = cumulative_hazard(labels, np.zeros(len(labels)), times)
        return cls(Survival(times, clock, clock))

    @classmethod
    def strata(cls, labels: Labels) -> Ints:
        return np.unique(labels["event"], return_inverse=True)[1]

    @classmethod
    def fine_strata(cls, labels: Labels) -> Ints:
        return 2 * quantile_bins(labels["time"], _TIME_STRATA) + cls.strata(labels)

    @classmethod
    def labels_of(cls, table: Table) -> Labels:
        assert table.events is not None
        return records(table.events, super().labels_of(table))

    @classmethod
    def labels_from(cls, y: Array, loader: str) -> Labels:
        if y.shape[1] != 2:
            raise InputError(
                f"data: for survival, a row of y in {loader} must be the event and then the time."
            )
        return records(*y.T)

    @classmethod
    def describe(cls, labels: Labels) -> str:
        span = f"from {labels['time'].min():g} to {labels['time'].max():g}"
        return f"{labels['event'].sum():,} events, and times {span}"

    def tally(self, labels: Labels) -> dict[str, str]:
        """The median follow-up is that of the reverse Kaplan-Meier curve."""
        counts = {"Events": labels["event"].sum(), "Censored": (~labels["event"]).sum()}
        medians = {
            "Median time to the event": censoring.kaplan_meier(labels),
            "Median follow-up": censoring.follow_up(labels),
        }
        unit = f" ({self.name})" * bool(self.name)
        lines = {name: f"{n:,} ({n / len(labels):.0%})" for name, n in counts.items()}
        return lines | {name + unit: report.median_time(*c) for name, c in medians.items()}

    @classmethod
    def colour_key(cls, labels: Labels) -> ColourKey:
        event = labels["event"]
        if not event.any():
            return ColourKey(event.astype(np.int64), ["censored"], np.array([_CENSORED_COLOUR]))
        timed = ColourKey.of_numbers(labels["time"][event], "event: ")
        codes = np.full(len(labels), len(timed.names))
        codes[event] = timed.codes
        colours = np.vstack([timed.colours, _CENSORED_COLOUR])
        return ColourKey(codes, [*timed.names, "censored"], colours)

    @classmethod
    def label_columns(cls, labels: Labels) -> dict[str, Labels]:
        return {"event": labels["event"].astype(int), "time": labels["time"]}

    def read_options(self, given: ReadOptions) -> ReadOptions:
        if given.label and not given.time:
            raise InputError(
                "This model is for survival. Name the outcome with --time and --event."
            )
        return given

    def scores(self, scored: Scored) -> dict[str, float]:
        found = {"concordance": concordance(scored.predictive[:, 0], scored.labels)}
        for index, time in enumerate(scored.times):
            assert scored.surviving is not None
            weights = censoring.weights_at(scored.labels, time)
            found[f"auc@{time:g}"] = censoring.area(scored.predictive[:, 0], *weights)
            found[f"brier@{time:g}"] = censoring.brier(scored.surviving[:, index], *weights)
        return found

    def at_times(self, scored: Scored, own: Prediction, request: Request) -> Scored:
        times = tuple(dict.fromkeys(request.times or [self.horizon]))
        return replace(scored, times=times, surviving=self.curves(own, times))

    def calibration_line(self, scored: Scored, own: Prediction) -> dict[str, Floats]:
        """The intercept is the logarithm of observed over expected events (Crowson et al., 2016).

        Only the events within the training follow-up count, as the model expects no others.
        """
        risks, time = scored.predictive[:, :1], scored.labels["time"]
        events = scored.labels["event"] & (time <= self.likelihood.times[-1])
        timed = replace(own, predictive=np.c_[risks, time])
        expected = timed.each(lambda one, rows: one.likelihood.expected_events(*rows.T))
        offset = np.log(expected.clip(_LEAST_EXPECTED))
        return {
            "slope": coefficients.cox(scored, risks)[0],
            "intercept": coefficients.intercept(scored, "Poisson", events, offset),
        }

    def event(self, scored: Scored) -> Event | None:
        """The event by the first of the times that these rows can score."""
        if scored.surviving is None or not (times := self.scored_times(scored)):
            return None
        weights = np.zeros((2, len(scored.labels)))
        for rows in scored.parts:
            weights[:, rows] = censoring.weights_at(scored.labels[rows], times[0])
        risks = 1 - scored.surviving[:, scored.times.index(times[0])]
        return Event(f"the event by time {times[0]:g}", risks, *weights)

    def scored_times(self, scored: Scored) -> list[float]:
        scores = scored.scores()
        return [time for time in scored.times if np.isfinite(scores[f"auc@{time:g}"])]

    def calibrated_on(self, some: HeldOut) -> Self:
        """The baseline hazard is estimated anew. The risk groups' cuts read no label, and stay."""
        return replace(self, likelihood=self.likelihood.calibrated(some.predictive, some.labels))

    def information(self, labels: Labels) -> float:
        return float(labels["event"].sum())

    def summary(
        self, predictive: Predictive, labels: Labels, batches: Array | None = None
    ) -> dict[str, float | None]:
        """Add the log-loss: minus the partial log-likelihood per row, which grows with the rows."""
        order = np.unique(labels["time"], return_inverse=True)[1]
        targets = torch.tensor(np.c_[labels["event"], order], dtype=torch.float64)
        loss = -self.likelihood.log_score(torch.tensor(predictive), targets).mean().item()
        return super().summary(predictive, labels, batches) | {"log_loss": loss}

    @property
    def horizon(self) -> float:
        """A round time near the median of the training rows' events."""
        times = self.likelihood.times
        return min(float(f"{np.median(times):.2g}"), float(times[-1]))

    def check(self, request: Request) -> None:
        for time in request.times:
            if not 0 <= time <= (end := self.likelihood.times[-1]):
                raise InputError(
                    f"--at {time:g} is outside the training follow-up. "
                    f"Choose a time from 0 to {end:g}."
                )

    def curves(self, prediction: Prediction, times: ArrayLike) -> Floats:
        """Return the probability (rows, times) of no event up to each time."""
        return prediction.each(lambda own, p: own.likelihood.survival(p[:, 0], times))

    def risk_groups(self, prediction: Prediction) -> Ints | None:
        """Place each row in a tertile of the held-out rows' risks; None without such rows."""
        if prediction.outcome.held_out is None:
            return None

        def thirds(own: SurvivalTimes, predictive: Predictive) -> Ints:
            assert own.held_out is not None
            cuts = np.quantile(own.held_out.predictive[:, 0], [1 / 3, 2 / 3])
            return np.searchsorted(cuts, predictive[:, 0])

        return prediction.each(thirds)

    def columns(self, prediction: Prediction, request: Request) -> dict[str, Any]:
        groups = self.risk_groups(prediction)
        times = request.times or [self.horizon]
        curves = zip(times, self.curves(prediction, times).T, strict=True)
        return {
            "risk": prediction.predictive[:, 0],
            "risk_group": "" if groups is None else np.array(report.RISK_GROUPS)[groups],
            **{f"survival_{time:g}": column for time, column in curves},
        }

    def equation_form(self) -> EquationForm:
        formula = "exp(-baseline * exp(score))"
        steps = zip(self.likelihood.times.tolist(), self.likelihood.baseline, strict=True)
        rows: list[dict[str, Any]] = [{"term": "prediction", "transform": formula}]
        rows += [{"term": "baseline", "level": time, "coefficient": own} for time, own in steps]
        return EquationForm([""], np.eye(1), "the log hazard ratio", rows, "hazard_ratio")

    def cards(self, scored: Scored, own: Prediction | None, request: Request) -> list[Card]:
        timed = self.at_times(scored, own or Prediction.of(self, scored.predictive), request)
        return [
            *report.risk_group_cards(scored, None if own is None else self.risk_groups(own)),
            report.calibration_card(timed, (self.scored_times(timed) or timed.times)[0]),
        ]

    def score_note(self, scored: Scored) -> str:
        note = "Concordance is Harrell's C."
        times = self.scored_times(scored)
        if times:
            note += " Scores at a time allow for censoring."
        if others := [f"{time:g}" for time in scored.times if time not in times]:
            note += (
                f" An AUC at time {listed(others)} needs events before, and follow-up beyond it."
            )
        return note

    def line_note(self) -> str:
        return (
            "a Cox regression on the predicted log hazard ratio, and a Poisson regression of the "
            "observed on the expected events"
        )

    def fit_note(self) -> str:
        if self.held_out is None:
            return "The baseline hazard was Breslow's estimate from the training samples' risks."
        return (
            "The baseline hazard was Breslow's estimate from the cross-validated risks, whose "
            "tertiles define the risk groups."
        )

    def linear_terms(
        self, outputs: Floats, targets: Array, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Those of Breslow's partial likelihood, with the expected events as the curvature."""
        events, ratios = targets[:, 0], np.exp(outputs[:, 0])
        place = np.unique(targets[:, 1], return_inverse=True)[1]
        at_risk = np.bincount(place, weights * ratios)[::-1].cumsum()[::-1]
        hazard = (np.bincount(place, weights * events) / at_risk.clip(1e-300)).cumsum()
        expected = (ratios * hazard[place])[:, None]
        return events[:, None] - expected, expected

    @classmethod
    def baselines(cls) -> Mapping[str, Baseline]:
        from rpvbnn.outcomes.survival.baselines import BASELINES

        return BASELINES

    @classmethod
    def check_baselines(cls) -> None:
        if find_spec("sksurv") is None:
            raise InputError(
                'The baselines for survival need an extra: run pip install ".[survival]" in a '
                "clone, or go without them: --baselines none."
            )

    def pack_labels(self, labels: Labels) -> Array:
        return structured_to_unstructured(labels)

    def unpack_labels(self, array: Array) -> Labels:
        return records(*array.T)


def records(events: ArrayLike, times: ArrayLike) -> Array:
    """Build survival labels. An event must be true or false, or 1 or 0."""
    flags = np.asarray(events)
    spans = checked_times(times)
    if not (values := set(flags.tolist())) <= {0, 1}:
        shown = ", ".join(sorted(map(str, values))[:5])
        raise InputError(
            f"An event must be 1 or true if it happened, and 0 or false if the row is censored; "
            f"got {shown}. Recode them."
        )
    return np.rec.fromarrays([flags.astype(bool), spans], dtype=RECORD).view(RECORD, np.ndarray)


def checked_times(times: ArrayLike) -> Floats:
    """Convert times to floats, and refuse any that is negative or missing."""
    try:
        spans = np.asarray(times, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("The times must be numbers, such as days since diagnosis.") from None
    if len(wrong := spans[~(np.isfinite(spans) & (spans >= 0))]):
        raise InputError(
            f"Times must be 0 or more; {len(wrong)} are not, such as {wrong[0]:g}. "
            "Correct them or leave them out."
        )
    return spans


def concordance(risks: Floats, labels: Array) -> float:
    """Compute Harrell's C. A row that is censored at the time of an event outlives it."""
    time, event = labels["time"], labels["event"]
    agree = pairs = 0.0
    events = np.flatnonzero(event)
    for chunk in np.array_split(events, 1 + len(events) * len(time) // _PAIRS_AT_ONCE):
        later = (time > time[chunk, None]) | ((time == time[chunk, None]) & ~event)
        agree += ((np.sign(risks[chunk, None] - risks) + 1) / 2).sum(where=later)
        pairs += later.sum()
    return float(agree / pairs) if pairs else np.nan
