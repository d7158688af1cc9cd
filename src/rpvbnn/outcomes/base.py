"""The protocol of an outcome, and the records of predictions that it calibrates and scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import torch

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Labels, Mask, Predictive, Reals, numbered
from rpvbnn.display.page import Card
from rpvbnn.display.plots import ColourKey
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions, Table
from rpvbnn.likelihoods import Likelihood
from rpvbnn.likelihoods.base import Targets

HELD_OUT = "held-out rows"
# These scores compare no row with another, so batches need not be kept apart for them.
_MEANS_OVER_ROWS = ("accuracy", "log_loss", "brier", "rmse", "mae")
ClassWeight: TypeAlias = Mapping[Any, float] | str | None
# With very few rows, a new value falls below even the smallest more often than alpha. Up to this
# multiple of alpha it is still the conformal threshold, or a class of eight would be in every set.
_ALPHA_TOLERANCE = 1.5
_RARE = 0.05  # some rows may lack a stratum of this share by chance
_ASSUMED_FOLDS = 5  # of a saved model that lacks its own


@dataclass(frozen=True)
class Choices:
    """What the user asked of the outcome when fitting. An outcome refuses what it cannot use."""

    class_weight: ClassWeight = None
    positive: Any = None  # the label of the class to detect
    specificity: float | None = None  # with which to call that class


@dataclass(frozen=True)
class Request:
    """What the user asked of a prediction."""

    alpha: float = 0.1  # the share of rows whose set or interval may miss the truth
    times: Sequence[float] = ()  # at which survival is wanted

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1; got {self.alpha}.")

    @property
    def level(self) -> str:
        """The share of rows that sets and intervals should cover, such as "90%"."""
        return f"{100 * (1 - self.alpha):g}%"


@dataclass(frozen=True, eq=False)
class EquationForm:
    """How an equation's scores follow from a linear model's outputs, and what they predict."""

    classes: Sequence[str]  # the class that each score is for, or [""]
    contrasts: Floats  # (outputs, scores)
    meaning: str  # completes "the score is ..."
    rows: Sequence[Mapping[str, Any]]  # the last ones of equation.csv, which lead to the prediction
    ratio: str = ""  # the name of exp(coefficient), if it has one
    offset: float = 0.0  # added to the scores


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions of the training rows by members that had not seen them."""

    predictive: Predictive
    labels: Labels
    groups: Ints  # (rows,): the user's, or sets of copies, or one for each row
    batches: Array | None = None  # (rows,)
    by_cohort: bool = False  # whether the folds were whole batches
    covariates_only: Predictive | None = None  # by a fit without the features
    folds: Ints | None = None  # (rows,)


@dataclass(frozen=True, eq=False)
class Event:
    """Something that a decision may hang on, such as a class or a relapse by some time.

    The weights are 1 or 0, unless censoring hides the event for some rows. The others then count
    for more.
    """

    name: str
    risks: Floats  # (rows,): its predicted probability
    happened: Floats  # (rows,): the weight of a row that had it
    spared: Floats  # (rows,): the weight of a row that did not


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """One kind of outcome, fitted to training labels and calibrated on any held-out rows."""

    task: ClassVar[str]  # its name in flags, configs and saved models
    likelihood_type: ClassVar[type[Likelihood]]
    # Names of scores. The first of `leading` is the headline: it needs no calibration, higher is
    # better, and a model without signal gets `chance`.
    leading: ClassVar[tuple[str, ...]]
    chance: ClassVar[float]
    tabulated: ClassVar[tuple[str, ...]]  # in tables that compare models or runs
    printed: ClassVar[tuple[str, ...]]  # at the end of a sweep
    plotted: ClassVar[tuple[str, ...]]  # for each split of an evaluation
    studied: ClassVar[tuple[str, str]]  # a loss and a score, for each setting of a study
    tiled: ClassVar[tuple[str, ...]]  # at the top of a report
    # Phrases that messages and reports fill in.
    stratified_by: ClassVar[str]
    likelihood_name: ClassVar[str]
    effect_size_name: ClassVar[str]
    linear_model_name: ClassVar[str]
    predicted_name: ClassVar[str] = "prediction"
    moved_name: ClassVar[str] = "the outcome"
    label_heading: ClassVar[str] = "Outcome"
    model_heading: ClassVar[str] = "Model"
    covering_name: ClassVar[str] = "prediction intervals"

    likelihood: Likelihood
    held_out: HeldOut | None = None
    name: str = field(default="", kw_only=True)  # of the labels' column, which gives their unit

    # Labels.

    @classmethod
    @abstractmethod
    def learn(cls, labels: Labels, choices: Choices) -> Self:
        """Fit the likelihood's constants to the training labels, or refuse labels or choices."""

    @classmethod
    @abstractmethod
    def strata(cls, labels: Labels) -> Ints:
        """Give each row a stratum, numbered from 0, which splits and folds spread evenly."""

    @classmethod
    def fine_strata(cls, labels: Labels) -> Ints:
        """Give strata whose sizes describe the outcome's whole distribution."""
        return cls.strata(labels)

    @classmethod
    def restoring_weights(cls, labels: Labels, rows: Array) -> Floats32 | None:
        """Weigh some `rows` so that they have the mix of outcomes of all, with a mean of 1.

        Returns None if they lack a common class, or another common stratum.
        """
        strata = cls.strata(labels)
        lacking = np.bincount(strata[rows], minlength=strata.max() + 1) == 0
        if (np.bincount(strata)[lacking] > _RARE * len(strata)).any() or lacking.all():
            return None
        fine = cls.fine_strata(labels)
        weights = np.bincount(fine)[fine[rows]] / np.bincount(fine[rows])[fine[rows]]
        return (weights / weights.mean()).astype(np.float32)

    def on_best_scale(self, x: Reals, labels: Labels, rows: Ints, *, forced: bool) -> Self:
        """Choose between the outcome and any logarithm of it, by these `rows` of the scaled `x`."""
        if forced:
            raise InputError(f"preprocess.outcome_view=log is for numbers, not {self.task}.")
        return self

    @classmethod
    def labels_of(cls, table: Table) -> Labels:
        """Take the labels from a table whose samples all have one."""
        assert table.labels is not None
        return np.array(table.labels.tolist())

    @classmethod
    def labels_from(cls, y: Array, loader: str) -> Labels:
        """Take the labels from the array (rows, columns) that a user's data loader gave."""
        if y.shape[1] != 1:
            raise InputError(f"data: for {cls.task}, a row of y in {loader} must be one label.")
        return y[:, 0]

    @classmethod
    def check_validation_labels(cls, train: Labels, validation: Labels) -> None:
        """Refuse validation labels that a fit on the training labels could not score."""

    @classmethod
    @abstractmethod
    def describe(cls, labels: Labels) -> str:
        """Summarise the labels in a phrase, such as their counts or their range."""

    def tally(self, labels: Labels) -> dict[str, str]:
        """Summarise the labels as lines of a table of samples, by their headings."""
        return {"Outcome": self.describe(labels)}

    @classmethod
    def colour_key(cls, labels: Labels) -> ColourKey:
        return ColourKey.of_numbers(labels)

    @classmethod
    def label_columns(cls, labels: Labels) -> dict[str, Labels]:
        """Return the labels as columns of a CSV file."""
        return {"label": labels}

    def row_weights(self, labels: Labels, choices: Choices, shares: Floats32) -> Floats32:
        """Return factors on rows that count for these `shares` of a row, which keep their total."""
        return np.ones(len(labels), np.float32)

    def read_options(self, given: ReadOptions) -> ReadOptions:
        """Adapt the options for reading new samples, and any labels of theirs, to this outcome."""
        return replace(given, task=self.task)

    def new_labels(self, table: Table) -> Labels:
        """As `labels_of`, for new samples that validate this model."""
        return self.labels_of(table)

    # Scores.

    @property
    def headline(self) -> str:
        return self.leading[0]

    @abstractmethod
    def scores(self, scored: "Scored") -> dict[str, float]:
        """Compute all scores that reports show; NaN where these rows leave one undefined."""

    def information(self, labels: Labels) -> float:
        """Return how much one batch's labels can show, which is its weight in a leading score."""
        return len(labels)

    def summary(
        self, predictive: Predictive, labels: Labels, batches: Array | None = None
    ) -> dict[str, float | None]:
        """Compute the scores that summary.json and tables keep; None where one is undefined."""
        found = Scored.of(self, predictive, labels).within(batches).scores()
        return {n: None if np.isnan(found[n]) else float(found[n]) for n in self.tabulated}

    def calibration(self, predictive: Predictive, labels: Labels) -> dict[str, float]:
        """Compute the measures of calibration that summary.json adds to the scores."""
        return {}

    def denominators(self, scored: "Scored") -> dict[str, Mask]:
        """For each score that is a proportion, mark the rows that form its denominator."""
        return {}

    def at_times(self, scored: "Scored", own: "Prediction", request: Request) -> "Scored":
        """Add what the scores at the requested times need, if the outcome unfolds in time."""
        return scored

    def calibration_line(self, scored: "Scored", own: "Prediction") -> dict[str, Floats]:
        """Return the calibration "slope" and "intercept", each with the ends of its interval."""
        return {}

    def covered(self, own: "Prediction", labels: Labels, request: Request) -> Mask | None:
        """Mark the rows whose prediction set or interval holds their label, if they get one."""
        return None

    def event(self, scored: "Scored") -> Event | None:
        """Return the event that the decision curve is about, if there is one."""
        return None

    def majority_rate(self, labels: Labels) -> float | None:
        """Return the accuracy of always naming the commonest label, where that has a meaning."""
        return None

    @property
    def positive_label(self) -> str | None:
        """The label that a test is to detect, where there is one."""
        return None

    def restated(self, prediction: "Prediction") -> Predictive:
        """Convert the predictive of a fit on some rows to this outcome's classes or scale."""
        return prediction.predictive

    def calls(self, prediction: "Prediction") -> Ints | None:
        """Return the decision for each row, if the user chose a threshold for it."""
        return None

    # Predictions.

    def check(self, request: Request) -> None:
        """Refuse a request that this outcome cannot answer."""
        if request.times:
            raise InputError(f"--at is for survival, and this model is for {self.task}.")

    @abstractmethod
    def columns(self, prediction: "Prediction", request: Request) -> dict[str, Any]:
        """Return the columns of the table of predictions."""

    def cross_validated(self) -> "Prediction":
        """Return the held-out predictions, with each fold calibrated on the other folds only.

        So no threshold, set or interval is judged on the rows that chose it.
        """
        held = self.held_out
        assert held is not None
        folds = held.folds
        if folds is None:
            units = held.groups if held.batches is None or not held.by_cohort else held.batches
            folds = numbered(units) % _ASSUMED_FOLDS
        apart = (~np.isin(held.groups, held.groups[folds == f]) for f in range(folds.max() + 1))
        others = [self.calibrated_on(_take(held, rows)) for rows in apart]
        return replace(Prediction.of(self, held.predictive), others=others, calibrated_by=folds)

    def calibrated_on(self, some: HeldOut) -> Self:
        """Return the outcome that only `some` of its held-out rows would have given."""
        return replace(self, held_out=some)

    def attribution_target(self, prediction: "Prediction") -> tuple[Any, Any]:
        """Name what each row's attributions explain, and give the sign to multiply them by."""
        return self.predicted_name, 1

    # Effects of single features.

    def effect_sizes(self, correlations: Floats, differences: Floats) -> Floats:
        """Choose between two forms of the features' effect sizes (features, k).

        `differences` are the slopes on the regressands, in residual standard deviations.
        """
        return correlations

    def effect_slopes(self, slopes: Floats) -> Floats:
        """Convert the slopes of the likelihood's `contrasts` to a column for each effect size."""
        return slopes

    def effect_columns(self, slopes: Floats, sizes: Floats, prefix: str | None) -> Any:
        """Return the slopes and effect sizes (features, k) as named columns of a table."""
        return {"effect": slopes[:, 0], "effect_size": sizes[:, 0]}

    def moved(self, slopes: Floats) -> tuple[list[str], Ints]:
        """Name what each column of the slopes changes, and pick one to report for each feature."""
        return [self.moved_name], np.zeros(len(slopes), np.int64)

    def equation_form(self) -> EquationForm:
        """Say how a panel's linear model is written down; by default, as its raw outputs."""
        count = self.likelihood.outputs
        names = [str(index) * (count > 1) for index in range(count)]
        return EquationForm(names, np.eye(count), "the model's output", [])

    # Reports.

    @abstractmethod
    def cards(self, scored: "Scored", own: "Prediction | None", request: Request) -> list[Card]:
        """Make the report's cards. `own` is the rows' prediction, if one model predicted all."""

    def scored_times(self, scored: "Scored") -> list[float]:
        """Return those of the rows' `times` at which their scores are defined."""
        return []

    def score_note(self, scored: "Scored") -> str:
        """Return a sentence that helps to read the scores, or ""."""
        return ""

    def scale_note(self) -> str:
        """Say how the outcome was transformed for the fit, or return ""."""
        return ""

    def calibration_note(self, request: Request) -> str:
        """Return a warning about the prediction sets or intervals, or ""."""
        return ""

    def threshold_note(self, aligned: "Outcome | None") -> str:
        """State the threshold behind `calls`. `aligned` is the aligned model's outcome."""
        return ""

    def label_note(self, labels: Labels) -> str:
        """Return a warning about new samples' labels, or ""."""
        return ""

    def line_note(self) -> str:
        """Say what the `calibration_line` regresses on what, for the Methods."""
        return ""

    def fit_note(self) -> str:
        """Say how the predictions get their spread, sets or baseline, for the Methods."""
        return ""

    def guessing_loss(self) -> float | None:
        """Return the held-out log-loss of a guess without features, where it is known."""
        return None

    def linear_terms(
        self, outputs: Floats, targets: Array, weights: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return the first and the negated second derivatives of each row's log-likelihood.

        They have the shape of the `outputs` (rows, k), and leave out the row's own weight. Without
        them, no linear comparator is fitted.
        """
        return None

    @classmethod
    def baselines(cls) -> Mapping[str, "Baseline"]:
        """Return the usual models that `rpvbnn evaluate` compares with, by name."""
        return {}

    @classmethod
    def check_baselines(cls) -> None:
        """Raise if the baselines need a library that is not installed."""

    # Saving.

    def to_json(self) -> dict[str, Any]:
        return {"task": self.task, **self.likelihood.to_json()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(cls.likelihood_type.from_json(record))

    def pack_labels(self, labels: Labels) -> Array:
        """Convert the labels to an array of plain numbers, for saving."""
        return labels

    def unpack_labels(self, array: Array) -> Labels:
        return array

    @classmethod
    def _refuse(cls, choices: Choices) -> None:
        for name, value in vars(choices).items():
            if value is not None:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} is for classes, and not for {cls.task}. Leave it out.")


# A baseline is fitted to scaled rows, with a seed, and returns the function that predicts.
Predictor: TypeAlias = Callable[[Reals], Reals]
Baseline: TypeAlias = Callable[[Reals, Targets, int], Predictor]


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's prediction of some rows. Their total uncertainty is aleatoric plus epistemic."""

    outcome: Outcome
    predictive: Predictive
    total: Floats  # (rows,)
    aleatoric: Floats  # (rows,)
    aligned: Mask  # (rows,): those that were scaled by their own batch
    flagged: Mask  # (rows,): those too unusual to judge
    # Outcomes that calibrate some rows in place of `outcome`, such as those of an aligned batch.
    others: Sequence[Outcome] = ()
    calibrated_by: Ints | None = None  # (rows,): an index into `others`, or -1
    # The deviation (rows, width) of a shift in the outputs that calibration has not seen, as from
    # absent features or a batch's unknown mix of outcomes.
    doubt: Floats | None = None

    @classmethod
    def of(cls, outcome: Outcome, predictive: Predictive) -> Self:
        """Wrap a bare predictive. All of its uncertainty then counts as aleatoric."""
        total = outcome.likelihood.uncertainty(torch.tensor(predictive)).numpy()
        nobody = np.zeros(len(total), dtype=bool)
        return cls(outcome, predictive, total, total, nobody, nobody)

    @property
    def epistemic(self) -> Floats:
        return self.total - self.aleatoric

    def each(self, of: Callable[[Any, Predictive], Array]) -> Array:
        """Apply `of(outcome, predictive)` to every row, with the outcome that calibrates it."""
        result = of(self.outcome, self.predictive)
        for index, outcome in enumerate(self.others):
            if (rows := np.asarray(self.calibrated_by == index)).any():
                result[rows] = of(outcome, self.predictive[rows])
        return result

    def table(self, samples: Array, request: Request = Request()) -> pd.DataFrame:
        """Tabulate the predictions, as `rpvbnn predict` writes them."""
        columns = self.outcome.columns(self, request)
        return pd.DataFrame({"sample": samples, **columns, "uncertainty": self.total})

    def take(self, rows: Array) -> Self:
        return _take(self, rows)


@dataclass(frozen=True, eq=False)
class Scored:
    """Predictions beside the true labels. Repeated predictions of one sample share a group."""

    outcome: Outcome
    predictive: Predictive
    labels: Labels
    samples: Array  # (rows,): their names
    groups: Ints  # (rows,), numbered from 0: the units that are independent
    kind: str  # which rows these are, such as "test rows"
    calls: Ints | None = None  # (rows,); see `Outcome.calls`
    splits: Ints | None = None  # (rows,): if given, scores are means over these
    batches: Ints | None = None  # (rows,): if given, a row is compared only with its own batch
    times: tuple[float, ...] = ()  # at which a survival model is scored
    surviving: Floats | None = None  # (rows, times): the predicted probability of no event

    @classmethod
    def of(cls, outcome: Outcome, predictive: Predictive, labels: Labels) -> Self:
        """Pair a predictive with the labels of independent rows that have no names."""
        rows = np.arange(len(labels))
        return cls(outcome, predictive, labels, rows + 1, rows, "rows")

    @classmethod
    def predicted(
        cls, prediction: Prediction, labels: Labels, samples: Any, groups: Any, kind: str
    ) -> Self:
        """Pair a prediction with labels. `groups` is None if the rows are independent."""
        numbers = np.arange(len(labels)) if groups is None else numbered(groups)
        calls = prediction.outcome.calls(prediction)
        return cls(prediction.outcome, prediction.predictive, labels, samples, numbers, kind, calls)

    @classmethod
    def held_out(cls, outcome: Outcome, samples: Array | None = None) -> Self | None:
        """Pair the outcome's held-out predictions with their labels; None if it has none."""
        if (held := outcome.held_out) is None:
            return None
        samples = np.arange(1, len(held.labels) + 1) if samples is None else samples
        calls = outcome.calls(outcome.cross_validated())
        scored = cls(outcome, held.predictive, held.labels, samples, held.groups, HELD_OUT, calls)
        return scored.within(held.batches)

    def within(self, batches: Array | None) -> Self:
        """Score within these batches. A single batch is the same as none."""
        numbers = None if batches is None else numbered(batches)
        return replace(self, batches=numbers if numbers is not None and numbers.any() else None)

    def scores(self) -> dict[str, float]:
        """Compute the outcome's scores within each split and batch, and average them.

        Pooled over batches, a score would credit or blame the features for the batches' offsets.
        """
        if self.splits is not None and np.ptp(self.splits):
            each = [self.take(self.splits == one).scores() for one in np.unique(self.splits)]
            return {name: defined_mean([one[name] for one in each]) for name in each[0]}
        outcome = self.outcome
        found = outcome.scores(self)
        if self.batches is not None:
            parts = [self.take(rows) for rows in self.parts]
            each = [outcome.scores(part) for part in parts]
            sizes = [len(part.labels) for part in parts]
            information = [outcome.information(part.labels) for part in parts]
            for name in found.keys() - _MEANS_OVER_ROWS:
                weights = information if name in outcome.leading else sizes
                found[name] = defined_mean([one[name] for one in each], weights)
        return found

    @property
    def parts(self) -> list[Mask]:
        """The rows of each batch, or else all rows."""
        numbers = np.zeros(len(self.labels)) if self.batches is None else self.batches
        return [numbers == batch for batch in np.unique(numbers)]

    def bins(self, values: Floats, count: int) -> Ints:
        """Cut each batch into `count` bins by `values`, so that no bin stands for a batch."""
        bins = np.zeros(len(values), np.int64)
        for rows in self.parts:
            bins[rows] = (pd.Series(values[rows]).rank() - 0.5) * count // rows.sum()
        return bins

    @property
    def sample_count(self) -> int:
        """Only splits predict a sample twice. Otherwise a name that repeats is a subject's."""
        return len(self.labels) if self.splits is None else len(set(self.samples))

    @property
    def picks(self) -> Ints:
        """The calls or, without them, each row's likeliest column of the predictive."""
        return self.predictive.argmax(1) if self.calls is None else self.calls

    def take(self, rows: Array) -> Self:
        return _take(self, rows)


def defined_mean(values: Any, weights: Any = 1) -> float:
    """Average the values that are not NaN."""
    weights = np.isfinite(values) * np.asarray(weights)
    return np.nansum(weights * values) / total if (total := weights.sum()) else np.nan


def conformal_quantile(values: Floats, weights: Array, alpha: float) -> float:
    """Return the value that a new one falls below with probability `alpha`; -inf if too few."""
    places = alpha * (round(float(weights.sum())) + 1) + 1e-9
    if _ALPHA_TOLERANCE * places < 1 or not len(values):
        return -np.inf
    return weighted_order_statistic(values, weights, max(math.floor(places), 1))


def weighted_order_statistic(values: Floats, weights: Any, rank: int) -> float:
    """Return the `rank`th smallest value, counting each by its weight, or else the largest."""
    order = np.argsort(values)
    place = np.searchsorted(weights[order].cumsum(), rank - 0.5)
    return float(values[order][min(int(place), len(values) - 1)])


def _take(record: Any, rows: Array) -> Any:
    arrays = {k: value[rows] for k, value in vars(record).items() if isinstance(value, np.ndarray)}
    return replace(record, **arrays)


def in_row_span(fit: Callable[[Reals], Predictor], x: Reals) -> Predictor:
    """Fit a wide table in the span of its rows, which is exact for ridge and PLS, and faster."""
    x = x.astype(np.float64)
    if len(x) >= x.shape[1]:
        return fit(x)
    span = np.linalg.svd(x, full_matrices=False)[2].T
    predict = fit(x @ span)
    return lambda rows: predict(rows @ span)
