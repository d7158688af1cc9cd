"""Predictions, and their explanations, as tables with a row for each sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.ensemble.calibration import prediction_intervals, prediction_sets
from rpvbnn.ensemble.decision import decide
from rpvbnn.ensemble.explanation import explain
from rpvbnn.ensemble.model import Ensemble, Prediction, Rows
from rpvbnn.ensemble.risk import RISK_GROUPS, risk_groups, survival_curves
from rpvbnn.evaluation.outcomes import as_prediction, target_class
from rpvbnn.likelihoods import Categorical, Gaussian, Survival
from rpvbnn.report.summary import ALPHA


@dataclass(frozen=True, eq=False)
class Predicted:
    """A model's prediction of some rows, and what the user asked of it."""

    model: Ensemble
    prediction: Prediction
    flagged: NDArray[np.bool_] | None = None  # (rows,)
    alpha: float = ALPHA
    times: Sequence[float] = ()  # at which survival is wanted

    def sets(self) -> NDArray[np.bool_]:
        return prediction_sets(self.model, self.prediction, self.alpha, self.flagged)

    def intervals(self, alpha: float | None = None) -> NDArray[np.float64]:
        alpha = self.alpha if alpha is None else alpha
        return prediction_intervals(self.model, self.prediction, alpha, self.flagged)

    def risk_groups(self) -> NDArray[np.int64] | None:
        """None if the model has no held-out rows to cut them on."""
        return risk_groups(self.model, self.prediction) if self.model.findings.held_out else None

    def survival(self) -> dict[float, NDArray[np.float64]]:
        times = self.times or [horizon(cast(Survival, self.model.likelihood))]
        return dict(zip(times, survival_curves(self.model, self.prediction, times).T, strict=True))

    def table(self, samples: NDArray[Any]) -> pd.DataFrame:
        columns = _COLUMNS[self.model.likelihood.task](self)
        return pd.DataFrame({"sample": samples, **columns, "uncertainty": self.prediction.total})


def horizon(likelihood: Survival) -> float:
    """About the middle one of the times of the training rows' events."""
    return min(float(f"{np.median(likelihood.times):.2g}"), float(likelihood.times[-1]))


def held_out_table(model: Ensemble, samples: NDArray[Any]) -> pd.DataFrame:
    """The training rows as members that had not seen them predict them, beside their outcomes."""
    held_out = model.findings.held_out
    assert held_out is not None
    table = Predicted(model, as_prediction(model.likelihood, held_out.predictive)).table(samples)
    fields = held_out.labels.dtype.names
    known = {name: held_out.labels[name] * 1 for name in fields or ()} or {"label": held_out.labels}
    if held_out.batches is not None:
        known["batch"] = held_out.batches
    return table.assign(**known, group=held_out.groups + 1)


def explanation_table(
    model: Ensemble, rows: Rows, prediction: Prediction, samples: NDArray[Any]
) -> pd.DataFrame:
    """`base` and the features' shares add up to the quantity that `explains` names."""
    values = np.c_[explain(model, rows)[::-1]]
    explained: Any = {"regression": "prediction", "survival": "risk"}.get(model.likelihood.task)
    if isinstance(model.likelihood, Categorical):
        chosen = prediction.predictive.argmax(1)
        if len(model.classes) == 2:
            chosen[:] = target_class(model.likelihood, model.positive)
            values *= 2 * chosen[:, None] - 1  # `explain` is of the second class
        explained = [f"log-odds of {name}" for name in model.classes[chosen]]
    shares = pd.DataFrame(values, columns=["base", *model.needed[0].schema.names])
    return pd.concat([pd.DataFrame({"sample": samples, "explains": explained}), shares], axis=1)


def _class_columns(predicted: Predicted) -> dict[str, Any]:
    classes, probabilities = predicted.model.classes.astype(str), predicted.prediction.predictive
    return {
        "prediction": classes[decide(predicted.model, predicted.prediction)],
        **{f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)},
        "set": ["|".join(classes[kept]) for kept in predicted.sets()],
    }


def _number_columns(predicted: Predicted) -> dict[str, Any]:
    expected = cast(Gaussian, predicted.model.likelihood).expected(predicted.prediction.predictive)
    # An open end is left blank, as a spreadsheet would take -inf for a formula.
    low, high = np.nan_to_num(predicted.intervals(), posinf=np.nan, neginf=np.nan).T
    return {"prediction": expected, "low": low, "high": high}


def _survival_columns(predicted: Predicted) -> dict[str, Any]:
    groups = predicted.risk_groups()
    return {
        "risk": predicted.prediction.predictive[:, 0],
        "risk_group": "" if groups is None else np.array(RISK_GROUPS)[groups],
        **{f"survival_{time:g}": column for time, column in predicted.survival().items()},
    }


_COLUMNS: dict[str, Callable[[Predicted], dict[str, Any]]] = {
    "classification": _class_columns,
    "regression": _number_columns,
    "survival": _survival_columns,
}
