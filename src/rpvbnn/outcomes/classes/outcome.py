"""Classes as an outcome: their labels, scores, prediction sets and decision threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri, softmax

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Labels, Mask, Predictive, Reals
from rpvbnn.display.page import Card
from rpvbnn.display.plots import ColourKey
from rpvbnn.errors import InputError
from rpvbnn.io import Table
from rpvbnn.io.cells import cell_text
from rpvbnn.io.names import examples, fold
from rpvbnn.likelihoods import Categorical
from rpvbnn.outcomes import base, coefficients
from rpvbnn.outcomes.base import (
    Baseline,
    Choices,
    EquationForm,
    Event,
    Outcome,
    Prediction,
    Request,
    Scored,
    defined_mean,
)
from rpvbnn.outcomes.classes import report
from rpvbnn.outcomes.classes.names import positive_of

# Classes of so few rows, and with so small a share together, are strays: as likely as not typing
# errors, and too rare to learn or to score.
_STRAY_ROWS = 2
_STRAY_SHARE = 0.1
_LEAST_PROBABILITY = 1e-6  # in the log-loss
_FEW_VALUES = 10
_CALIBRATION_BINS = 15  # of equal width
_STORED = ("positive", "specificity", "sets_by_class", "strays")


@dataclass(frozen=True, eq=False)
class Classes(Outcome):
    task = "classification"
    likelihood_type = Categorical
    leading = ("auc", "balanced_accuracy", "log_loss")
    chance = 0.5
    tabulated = ("accuracy", "balanced_accuracy", "auc", "log_loss")
    printed = ("accuracy", "auc", "log_loss")
    plotted = ("accuracy", "log_loss")
    studied = ("log_loss", "accuracy")
    tiled = ("auc", "sensitivity", "specificity", "accuracy", "balanced_accuracy", "log_loss")
    stratified_by = "class"
    likelihood_name = "a categorical likelihood"
    effect_size_name = "Cohen's d, for that class against the rest"
    linear_model_name = "logistic"
    label_heading = "Classes of"
    model_heading = "Classifier"
    covering_name = "prediction sets"

    likelihood: Categorical
    positive: int | None = None  # the index of the class that the user named so
    specificity: float | None = None  # with which that class is to be called
    sets_by_class: bool = True  # whether each class has a conformal threshold of its own
    strays: Sequence[int] = ()  # the indices of the classes that are too rare

    @property
    def classes(self) -> Array:
        return self.likelihood.classes

    @property
    def target(self) -> int | None:
        """The positive class: as named, or else the second of two, unless that is a control."""
        if self.positive is not None or len(self.classes) - len(self.strays) != 2:
            return self.positive
        pair = [c for c in range(len(self.classes)) if c not in self.strays]
        return pair[positive_of(*map(str, self.classes[pair]))]

    @property
    def positive_label(self) -> str | None:
        return None if self.target is None else str(self.classes[self.target])

    @classmethod
    def learn(cls, labels: Labels, choices: Choices) -> Self:
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise InputError(
                f"The training rows hold one class only ({classes[0]}), and a classifier "
                "needs two or more. Check which column is the label."
            )
        weights = _row_weights(classes, codes, choices.class_weight, np.ones(len(codes)))
        mass = np.bincount(codes, weights).clip(1e-9)
        likelihood = Categorical(classes, np.log(mass / mass.sum()))
        positive = _positive(classes, choices)
        strays = [c for c in _strays(np.bincount(codes)) if c != positive]
        outcome = cls(likelihood, None, positive, choices.specificity, strays=strays)
        if choices.specificity is None:
            return outcome
        if outcome.target is None:
            raise InputError(
                "With more than two classes, a specificity needs the positive class: one of "
                f"{examples([*map(cell_text, classes.tolist())])}."
            )
        return replace(outcome, positive=outcome.target)

    @classmethod
    def strata(cls, labels: Labels) -> Ints:
        return np.unique(labels, return_inverse=True)[1]

    @classmethod
    def labels_of(cls, table: Table) -> Labels:
        """Take the labels, but refuse values that hardly recur, such as ids or ages."""
        labels = table.labels
        assert labels is not None
        values = labels.drop_duplicates()
        # Codes of classes start at 0 or 1; ages and counts seldom do.
        counted = labels.dtype.kind == "i" and values.min() > 1
        least_mean_size = 1.5 if len(values) <= _FEW_VALUES else 5 if counted else 3
        if len(labels) < least_mean_size * len(values):
            raise InputError(
                f"The label {labels.name!r} has {len(values):,} different values in "
                f"{len(labels):,} samples ({examples(values)}), so it looks like an id or a "
                "continuous measurement. Add --task regression to predict a number, or name "
                "another column with --label."
            )
        return super().labels_of(table)

    @classmethod
    def labels_from(cls, y: Array, loader: str) -> Labels:
        labels = super().labels_from(y, loader)
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise InputError(
                f"data: the labels of {loader} have decimals, so they are no classes. "
                "For numbers, add +data.task=regression."
            )
        return labels

    @classmethod
    def check_validation_labels(cls, train: Labels, validation: Labels) -> None:
        if strangers := sorted(set(validation) - set(train)):
            raise InputError(
                f"The class {strangers[0]} is among the validation rows, but not the training "
                "rows. Use a smaller data.val_size or another seed."
            )

    @classmethod
    def describe(cls, labels: Labels) -> str:
        pairs = zip(*np.unique(labels, return_counts=True), strict=True)
        return ", ".join(f"{name} ({count:,})" for name, count in pairs)

    def tally(self, labels: Labels) -> dict[str, str]:
        counts = pd.Series(labels.astype(str)).value_counts()
        counts = counts.reindex(pd.unique(np.r_[self.classes.astype(str), counts.index]))
        return {
            f"{self.name or 'Class'}: {name}": f"{count:,.0f} ({count / len(labels):.0%})"
            for name, count in counts.fillna(0).items()
        }

    @classmethod
    def colour_key(cls, labels: Labels) -> ColourKey:
        return ColourKey.of_names(labels)

    def row_weights(self, labels: Labels, choices: Choices, shares: Floats32) -> Floats32:
        return _row_weights(self.classes, self.strata(labels), choices.class_weight, shares)

    def new_labels(self, table: Table) -> Labels:
        """Take new labels as text, in the model's spelling where they name one of its classes."""
        assert table.labels is not None
        names = self.classes.astype(str).tolist()
        texts = map(cell_text, table.labels.tolist())
        places = ((text, _place(self.classes, text)) for text in texts)
        return np.array([text if place is None else names[place] for text, place in places])

    def respelt(self, labels: Sequence[Any]) -> list[Any]:
        """Give the model's spelling to each text that names one of its classes."""
        spelt = {label: _respelt(self.classes, label) for label in set(labels)}
        return [spelt[label] for label in labels]

    def is_class(self, labels: Labels) -> Mask:
        """Mark each row's own class (rows, classes). Text labels are compared as text."""
        classes = self.classes.astype(str) if labels.dtype.kind == "U" else self.classes
        return labels[:, None] == classes

    def scores(self, scored: Scored) -> dict[str, float]:
        with np.errstate(invalid="ignore", divide="ignore"):
            return _scores(scored, self.is_class(scored.labels), self.target, self.strays)

    def information(self, labels: Labels) -> float:
        """Return the sum of squares of the classes' indicators, which is 0 for a single class."""
        counts = np.unique(labels, return_counts=True)[1]
        return float(len(labels) - counts @ counts / len(labels))

    def summary(
        self, predictive: Predictive, labels: Labels, batches: Array | None = None
    ) -> dict[str, float | None]:
        """Beyond two classes, score all of them alike, whichever is the positive one."""
        return Outcome.summary(replace(self, positive=None), predictive, labels, batches)

    def calibration(self, predictive: Predictive, labels: Labels) -> dict[str, float]:
        truth = self.is_class(labels)
        brier = _brier(predictive, truth, replace(self, positive=None).target)
        return {"ece": calibration_error(predictive, truth), "brier": brier}

    def denominators(self, scored: Scored) -> dict[str, Mask]:
        rows = {"accuracy": np.ones(len(scored.labels), dtype=bool)}
        if self.target is None:
            return rows
        real = self.is_class(scored.labels)[:, self.target]
        called = scored.picks == self.target
        return rows | {"sensitivity": real, "specificity": ~real, "ppv": called, "npv": ~called}

    def calibration_line(self, scored: Scored, own: Prediction) -> dict[str, Floats]:
        said, true = report.judged(scored.predictive, self.is_class(scored.labels), self.target)
        log_odds = logit(said.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        return {
            "slope": coefficients.slope(scored, "Binomial", true, log_odds),
            "intercept": coefficients.intercept(scored, "Binomial", true, log_odds),
        }

    def covered(self, own: Prediction, labels: Labels, request: Request) -> Mask:
        return np.any(self.sets(own, request) & self.is_class(labels), axis=1)

    def event(self, scored: Scored) -> Event | None:
        if self.target is None:
            return None
        risks, real = report.judged(scored.predictive, self.is_class(scored.labels), self.target)
        return Event(f"'{self.positive_label}'", risks, real.astype(float), (~real).astype(float))

    def majority_rate(self, labels: Labels) -> float:
        return float(np.unique(labels, return_counts=True)[1].max() / len(labels))

    def restated(self, prediction: Prediction) -> Predictive:
        """Give probability 0 to any class that the fit's own training rows lacked."""
        own = cast(Classes, prediction.outcome).classes
        return prediction.predictive @ (own[:, None] == self.classes)

    def calls(self, prediction: Prediction) -> Ints | None:
        return None if self.specificity is None else self.decide(prediction)

    def decide(self, prediction: Prediction) -> Ints:
        """Choose each row's class: the likeliest, or the positive one above the threshold.

        The prediction may be that of a fit on some of this outcome's rows, whose own held-out rows
        then set the threshold.
        """

        def decide_by(own: Classes, probabilities: Predictive) -> Ints:
            places = self.likelihood.encode(own.classes)
            positive = next(iter(np.flatnonzero(places == self.positive).tolist()), None)
            least = replace(own, positive=positive, specificity=self.specificity).threshold
            votes = probabilities.copy()
            if least is not None:
                votes[:, positive] = np.where(votes[:, positive] > least, np.inf, -np.inf)
            return places[votes.argmax(1)]

        return prediction.each(decide_by)

    @property
    def threshold(self) -> float | None:
        """The positive class is called above this probability; None if the likeliest class is."""
        if self.specificity is None or self.positive is None or self.held_out is None:
            return None
        codes = self.likelihood.encode(self.held_out.labels)
        if not (negative := codes != self.positive).any():
            return None
        weights = self.likelihood.unit_weights(codes, self.held_out.groups)[negative]
        # As for a conformal set: a new negative is as likely to take any rank among these.
        rank = math.ceil(self.specificity * (round(float(weights.sum())) + 1) - 1e-9)
        probabilities = self.held_out.predictive[negative, self.positive]
        return base.weighted_order_statistic(probabilities, weights, rank)

    def sets(self, prediction: Prediction, request: Request) -> Mask:
        """Return prediction sets (rows, classes) that miss each class with probability alpha.

        With held-out rows the sets are conformal, and otherwise they hold the likeliest classes up
        to 1 - alpha. The predicted class is always kept, and for a flagged row every class. Each
        class also gets the benefit of the prediction's doubt.
        """

        def sets_by(own: Classes, probabilities: Predictive) -> Mask:
            if own.held_out is not None:
                return probabilities >= own.set_thresholds(request.alpha)[0]
            likelier = probabilities[:, None, :] > probabilities[:, :, None]
            return (probabilities[:, None, :] * likelier).sum(2) < 1 - request.alpha

        sets = prediction.each(sets_by)
        if prediction.doubt is not None:
            reach = ndtri(1 - request.alpha / 2) * prediction.doubt
            for index, signs in enumerate(2 * np.eye(len(self.classes)) - 1):
                favoured = self.likelihood.moved(prediction.predictive, reach * signs)
                sets[:, index] |= replace(prediction, predictive=favoured).each(sets_by)[:, index]
        sets[np.arange(len(sets)), self.decide(prediction)] = True
        return sets | prediction.flagged[:, None]

    def set_thresholds(self, alpha: float) -> tuple[Floats, Mask]:
        """Return each class's conformal threshold, and which were too small for their own."""
        assert self.held_out is not None
        codes = self.likelihood.encode(self.held_out.labels)
        weights = self.likelihood.unit_weights(codes, self.held_out.groups)
        own = self.held_out.predictive[np.arange(len(codes)), codes]
        counts = np.bincount(codes, weights, len(self.classes)).round()
        stray = np.isin(np.arange(len(counts)), self.strays)
        small = (alpha * (counts + 1) < 1 - 1e-9) & ~stray
        sharing = small | (not self.sets_by_class)
        rows = [sharing[codes] if shares else codes == c for c, shares in enumerate(sharing)]
        for c in self.strays:  # by its own rows, it would be in every set
            rows[c] = codes >= 0
        thresholds = [base.conformal_quantile(own[r], weights[r], alpha) for r in rows]
        return np.array(thresholds).clip(0), small

    def columns(self, prediction: Prediction, request: Request) -> dict[str, Any]:
        names = self.classes.astype(str)
        return {
            "prediction": names[self.decide(prediction)],
            **{f"p_{name}": p for name, p in zip(names, prediction.predictive.T, strict=True)},
            "set": ["|".join(names[kept]) for kept in self.sets(prediction, request)],
        }

    def attribution_target(self, prediction: Prediction) -> tuple[Any, Any]:
        """Explain the positive one of two classes, where the likelihood explains the second."""
        chosen = prediction.predictive.argmax(1)
        if len(self.classes) == 2:
            chosen[:] = self.target
        sign = -1 if len(self.classes) == 2 and self.target == 0 else 1
        return [f"log-odds of {name}" for name in self.classes[chosen]], sign

    def effect_sizes(self, correlations: Floats, differences: Floats) -> Floats:
        """Return Cohen's d for each class against the rest."""
        return differences

    def effect_slopes(self, slopes: Floats) -> Floats:
        """Two classes share one output, from which the slope of each one's log-odds follows."""
        return 2 * np.hstack([-slopes, slopes]) if len(self.classes) == 2 else slopes

    def effect_columns(self, slopes: Floats, sizes: Floats, prefix: str | None) -> Any:
        classes = self.classes.tolist()
        names = classes if prefix is None else [f"{prefix}{name}" for name in classes]
        names = names + [f"effect_size_{name}" for name in classes]
        return dict(zip(names, [*slopes.T, *sizes.T], strict=True))

    def moved(self, slopes: Floats) -> tuple[list[str], Ints]:
        """Report the positive class or, without one, the class that a feature moves most."""
        names = [n if isinstance(n, str) else f"class {n}" for n in self.classes.tolist()]
        most = np.abs(slopes).argmax(1)
        return names, most if self.target is None else np.full_like(most, self.target)

    def equation_form(self) -> EquationForm:
        """Each class has a score against the first one that is not positive."""
        names = [str(name) for name in self.classes.tolist()]
        baseline = int(self.target == 0)
        logits = np.eye(len(names))[-self.likelihood.outputs :]
        contrasts = np.delete(logits - logits[:, [baseline]], baseline, axis=1)
        others = names[:baseline] + names[baseline + 1 :]
        subject = "each class" if len(others) > 1 else f"'{others[0]}'"
        formula = "exp(score) / (1 + sum of exp(score))"
        rows: list[dict[str, Any]] = [
            {"term": "prediction", "class": names[baseline], "transform": formula}
        ]
        if (threshold := self.threshold) is not None:
            rows += [{"term": "threshold", "class": self.positive_label, "coefficient": threshold}]
        meaning = f"the log-odds of {subject} against '{names[baseline]}'"
        return EquationForm(others, contrasts, meaning, rows, "odds_ratio")

    def cards(self, scored: Scored, own: Prediction | None, request: Request) -> list[Card]:
        truth = self.is_class(scored.labels)
        cards = report.cards(scored, self.classes, truth, self.target)
        if own is not None:
            sets = self.sets(own, request)
            note = own.outcome.calibration_note(request)
            cards.append(report.coverage_card(scored, self.classes, truth, sets, request, note))
        return cards

    def score_note(self, scored: Scored) -> str:
        sentences = []
        if self.target is not None:
            share = self.is_class(scored.labels)[:, self.target].mean()
            sentences.append(
                f"The positive class is '{self.classes[self.target]}'; the predictive values hold "
                f"only where it is as common as here, {share:.0%}."
            )
        else:
            sentences.append(
                "Calibration is that of each sample's likeliest class. With a positive class "
                "(--positive), it is that one's, and there is a decision curve."
            )
        if scored.calls is None:
            sentences.append("Each sample is called as its likeliest class.")
        elif scored.kind == base.HELD_OUT:
            sentences.append("Each fold is called at a threshold that only the other folds chose.")
            sentences += self._spread_of_specificity(scored)
        if (
            scored.batches is not None
            and (pd.Series(scored.labels).groupby(scored.batches).nunique() < 2).any()
        ):
            sentences.append(
                "A batch of one class takes no part in the AUC or the balanced accuracy."
            )
        if self.strays:
            sentences.append(
                "Too rare to learn, and so no class of the AUC or the balanced accuracy, and not "
                f"covered by the sets: {examples(self.classes[list(self.strays)])}."
            )
        return " ".join(sentences)

    def _spread_of_specificity(self, scored: Scored) -> list[str]:
        each = [self.scores(scored.take(rows)).get("specificity", np.nan) for rows in scored.parts]
        if np.isfinite(each).sum() < 2:
            return []
        span = f"from {np.nanmin(each):.0%} to {np.nanmax(each):.0%}"
        return [f"The batches' specificities range {span}, so a new one may miss the interval."]

    def calibration_note(self, request: Request) -> str:
        if self.held_out is None:
            return ""
        small = self.classes[self.set_thresholds(request.alpha)[1]]
        opening = f"Too few training samples for a {request.level} set threshold of their own"
        if len(small) == 1:
            return (
                f"{opening}: {examples(small)}, with no other small class to share one with. The "
                "sets keep that class more often than they need, or miss it a little more often."
            )
        return (
            f"{opening}: {examples(small, 8)}. These classes share one, so the sets cover them "
            "together, and not each."
        ) * bool(len(small))

    def threshold_note(self, aligned: Outcome | None) -> str:
        if self.threshold is None:
            return ""
        other = aligned and cast(Classes, aligned).threshold
        return (
            f"'{self.classes[self.positive]}' is called above a probability of {self.threshold:.3g}"
            + ("" if other is None else f" ({other:.3g} in an aligned batch)")
            + ", which was chosen on the cross-validated predictions to aim at a specificity of "
            f"{100 * (self.specificity or 0):g}%."
        )

    def label_note(self, labels: Labels) -> str:
        unknown = np.unique(labels[~self.is_class(labels).any(1)]).tolist()
        if not unknown:
            return ""
        return f"Labels that the model does not know count as wrong: {examples(unknown)}."

    def line_note(self) -> str:
        judged = "likeliest" if self.target is None else "positive"
        return f"logistic regressions on the predicted log-odds of the {judged} class"

    def fit_note(self) -> str:
        if self.held_out is None:
            return "A prediction set holds the likeliest classes, with no promise of coverage."
        each = " within each class" * self.sets_by_class
        return f"Conformal prediction sets were calibrated{each} on cross-validated predictions."

    def linear_terms(
        self, outputs: Floats, targets: Array, weights: Floats
    ) -> tuple[Floats, Floats]:
        p = expit(outputs) if outputs.shape[1] == 1 else softmax(outputs, axis=1)
        return self.likelihood.regressands(targets)[:, -p.shape[1] :] - p, p * (1 - p)

    def guessing_loss(self) -> float:
        return float(-np.exp(self.likelihood.log_prior) @ self.likelihood.log_prior)

    @classmethod
    def baselines(cls) -> Mapping[str, Baseline]:
        from rpvbnn.outcomes.classes.baselines import BASELINES  # scikit-learn is slow to import

        return BASELINES

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {name: getattr(self, name) for name in _STORED}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(Categorical.from_json(record), **{name: record[name] for name in _STORED})

    def pack_labels(self, labels: Labels) -> Array:
        return self.likelihood.encode(labels)

    def unpack_labels(self, array: Array) -> Labels:
        return self.classes[array]


def _positive(classes: Array, choices: Choices) -> int | None:
    """Return the index of the positive class, if it is named."""
    names = [cell_text(name) for name in classes.tolist()]
    if choices.specificity is not None and not 0 < choices.specificity < 1:
        raise InputError(f"The specificity must lie between 0 and 1; got {choices.specificity}.")
    if choices.positive is None:
        return None
    if (place := _place(classes, choices.positive)) is None:
        raise InputError(f"The positive class {choices.positive!r} is none of {examples(names)}.")
    return place


def _place(classes: Array, label: object) -> int | None:
    """Find the class that a label names: exactly, or else but for its case and spaces."""
    names, text = [*map(cell_text, classes.tolist())], cell_text(label)
    if text in names:
        return names.index(text)
    return {fold(name): at for at, name in enumerate(names)}.get(fold(text))


def _respelt(classes: Array, label: Any) -> Any:
    names = classes.tolist()
    if label in names or not (isinstance(label, str) and isinstance(names[0], str)):
        return label
    return label if (place := _place(classes, label)) is None else names[place]


def _strays(counts: Ints) -> list[int]:
    rare = np.flatnonzero((counts > 0) & (counts <= _STRAY_ROWS))
    negligible = counts[rare].sum() <= _STRAY_SHARE * counts.sum()
    return rare.tolist() if negligible and (counts > _STRAY_ROWS).sum() >= 2 else []


def _scores(
    scored: Scored, truth: Mask, positive: int | None, strays: Sequence[int]
) -> dict[str, float]:
    """Compute the scores directly, since scikit-learn's checks would slow a jackknife down."""
    p = scored.predictive
    called = scored.picks[:, None] == np.arange(p.shape[1])
    hits = (truth & called).sum(0)
    judged = [c for c in range(p.shape[1]) if c not in strays]
    recalls = [*(hits / truth.sum(0))[judged]]
    # Labels that the model does not know are one more class, unless they are strays too.
    unknown = np.unique(scored.labels[~truth.any(1)], return_counts=True)[1]
    if len(unknown) and (unknown.max() > _STRAY_ROWS or unknown.sum() > _STRAY_SHARE * len(p)):
        recalls.append(0)
    columns = judged if positive is None else [positive]
    found = {
        "accuracy": hits.sum() / len(p),
        "balanced_accuracy": defined_mean(recalls),
        "auc": defined_mean([report.area_under_roc(truth[:, c], p[:, c]) for c in columns]),
    }
    if positive is not None:
        real, call, own = truth[:, positive], called[:, positive], p[:, positive]
        right, named = (np.searchsorted(np.sort(-v), -own[real], "right") for v in (own[real], own))
        found["sensitivity"] = (real & call).sum() / real.sum()
        found["specificity"] = (~real & ~call).sum() / (~real).sum()
        found["ppv"] = (real & call).sum() / call.sum()
        found["npv"] = (~real & ~call).sum() / (~call).sum()
        found["average_precision"] = np.nan if real.all() else defined_mean(right / named)
    if np.isfinite(recalls).sum() < 2:  # as of cases only, whose predictive value would be 100%
        found |= dict.fromkeys(found.keys() & {"balanced_accuracy", "ppv", "npv"}, np.nan)
    found["brier"] = _brier(p, truth, positive)
    found["log_loss"] = -np.log((p * truth).sum(1).clip(_LEAST_PROBABILITY)).mean()
    return found


def calibration_error(p: Predictive, truth: Mask) -> float:
    """Return the expected calibration error of the likeliest class (Guo et al., 2017)."""
    confidence = p.max(1)
    gaps = truth[np.arange(len(p)), p.argmax(1)] - confidence
    bins = np.ceil(confidence * _CALIBRATION_BINS).astype(int)
    return float(np.abs(np.bincount(bins, gaps)).sum() / len(p))


def _brier(p: Predictive, truth: Mask, positive: int | None) -> float:
    """The squared error of the positive class, or else its sum over all classes, known or not."""
    errors = np.square(p - truth)
    return float(
        np.mean(errors.sum(1) + ~truth.any(1) if positive is None else errors[:, positive])
    )


def _row_weights(
    classes: Array, codes: Ints, class_weight: base.ClassWeight, shares: Reals
) -> Floats32:
    """Weigh rows by their class. The total stays, so the amount of evidence is unchanged."""
    if class_weight is None:
        return np.ones(len(codes), dtype=np.float32)
    from sklearn.utils.class_weight import compute_class_weight

    names = classes.tolist()
    given = class_weight
    if class_weight == "balanced":
        given = dict(enumerate(1 / np.bincount(codes, shares)))
    elif isinstance(class_weight, Mapping):  # by code, as scikit-learn would take "1" for 1
        spelt = {_respelt(classes, label): weight for label, weight in class_weight.items()}
        given = {names.index(k) if k in names else (k,): w for k, w in spelt.items()}
    try:
        by_class = compute_class_weight(given, classes=np.arange(len(names)), y=codes)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"class_weight must be 'balanced' or map the classes {names} to weights; "
            f"got {class_weight!r}."
        ) from error
    if not (np.isfinite(by_class).all() and by_class.min() >= 0 and by_class.max() > 0):
        raise InputError(f"Class weights must be finite, and not negative; got {class_weight}.")
    return (by_class[codes] / np.average(by_class[codes], weights=shares)).astype(np.float32)
