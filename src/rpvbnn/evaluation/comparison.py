"""Several contenders on the same splits: repeated stratified ones, or each batch left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.ensemble.decision import decide, deciding
from rpvbnn.evaluation.contenders import Result, baseline_settings, check_contender, run_contender
from rpvbnn.evaluation.design import Split, cohort_splits, random_splits
from rpvbnn.evaluation.diagnostics import diagnostics, differences
from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.likelihoods import Categorical, Gaussian, Likelihood
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.likelihoods.class_scores import majority_rate
from rpvbnn.settings import Settings
from rpvbnn.training.problem import Problem

# Above the usual 1.64, as one split's test rows train another's model, which adds variance.
_SIGNAL_Z = 2.3
_NO_COHORTS = (
    "No batch could be left out: there is only one, a kind of outcome lies in one batch alone, or "
    "most groups span several. The splits mix the batches, so they say nothing of a new one."
)

Summary = dict[str, dict[str, dict[str, float | None]]]


@dataclass(frozen=True, eq=False)
class Standings:
    """How the contenders did in one way of predicting. The first is the one under study."""

    scores: pd.DataFrame  # a row for each split and contender
    outcomes: dict[str, Outcomes]  # by contender, with the splits' test rows end to end

    @property
    def own(self) -> Outcomes:
        return next(iter(self.outcomes.values()))

    def summary(self) -> Summary:
        """By contender and score, the mean and the standard deviation over the splits."""
        return {
            str(name): {
                str(score): {"mean": _number(values.mean()), "sd": _number(values.std())}
                for score, values in rows.drop(columns=["split", "contender"]).items()
            }
            for name, rows in self.scores.groupby("contender", sort=False)
        }

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The first contender's scores: estimate, low and high."""
        return self._shown(diagnostics(self.own))

    @cached_property
    def differences(self) -> dict[str, pd.DataFrame]:
        """The same for its scores less each other's. All call the likeliest class here."""
        own, *others = self.outcomes
        ours = replace(self.outcomes[own], decided=None)
        return {name: self._shown(differences(ours, self.outcomes[name])) for name in others}

    @property
    def signal_found(self) -> bool:
        """A one-sided test that its predictions follow the outcomes within the splits.

        A sample or group is one observation, however often it was predicted.
        """
        own = self.own
        truth = own.likelihood.regressands(own.likelihood.encode(own.labels))
        tables = pd.DataFrame(own.predictive[:, : truth.shape[1]]), pd.DataFrame(truth)
        one, other = (table - table.groupby(own.splits).transform("mean") for table in tables)
        totals = np.bincount(own.groups, (one * other).sum(axis=1))
        return bool(totals.sum() > _SIGNAL_Z * np.linalg.norm(totals) + 1e-9)

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Without the partial likelihood, which grows with the number of rows."""
        survival = self.own.likelihood.task == "survival"
        return table.drop("log_loss", errors="ignore") if survival else table


@dataclass(frozen=True, eq=False)
class Comparison:
    splits: list[Split]
    alone: Standings  # each test row stands alone
    aligned: Standings | None  # each batch that is left out is aligned by its own rows
    first: Result  # the first contender's, of the first split
    grouped: bool  # whether there were groups, named or found
    majority_rate: float | None  # the mean over the splits' test rows
    logged: bool  # whether the table calls for logarithms, which baselines then get
    notes: dict[str, str]  # on the rows, by their subject

    @property
    def by_cohort(self) -> bool:
        return self.splits[0].batch is not None

    @property
    def scores(self) -> pd.DataFrame:
        """Each row alone. With batches: which was left out, and then the scores when aligned."""
        scores = self.alone.scores
        if self.aligned is None:
            return scores
        batches = [self.splits[number - 1].batch for number in scores["split"]]
        aligned = self.aligned.scores.drop(columns=["split", "contender"]).add_prefix("aligned_")
        return scores.assign(batch=batches).join(aligned)


def compare(
    data: Dataset,
    contenders: Mapping[str, Settings],
    *,
    splits: int,
    test_size: float,
    seed: int,
    class_weight: ClassWeight = None,
    positive: int | None = None,
    specificity: float | None = None,
    samples: NDArray[Any] | None = None,
    on_start: Callable[[int, int, str], None] = lambda split, splits, name: None,
) -> Comparison:
    """Where batches can be left out, they take the place of `splits` and `test_size`.

    `positive` is an index among the sorted classes, and `samples` are the rows' names. `on_start`
    hears of each fit before it begins. Splits are counted from 1.
    """
    (first, own), *_ = contenders.items()
    for name, settings in contenders.items():
        check_contender(name, data.task, settings)
    # Only for its notes and its copies: nothing that it learns from all rows reaches a fit.
    whole = Problem(data, baseline_settings(own), class_weight)
    likelihood, notes, logged = whole.likelihood, whole.notes, whole.main_view == "log"
    groups = whole.targets.groups
    data = replace(data, groups=groups) if "copies" in notes else data
    del whole
    design = cohort_splits(data, seed)
    if design is None and data.batches is not None:
        notes["cohorts"] = _NO_COHORTS
    design = design or random_splits(data, splits, test_size, seed)

    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for number, split in enumerate(design, 1):
        train, test = data.take(split.train), data.take(split.test)
        test = replace(test, batches=None) if split.batch is None else test
        for name, settings in contenders.items():
            on_start(number, len(design), name)
            seeded = settings.override({"seed": split.seed})
            results[name].append(
                run_contender(name, train, test, seeded, class_weight=class_weight)
            )

    rows = np.concatenate([split.test for split in design])
    tested = Outcomes(
        likelihood,
        np.empty((len(rows), 0)),
        data.labels[rows],
        (data.names if samples is None else samples)[rows],
        numbered(groups[rows]),
        "test rows",
        positive=positive,
        splits=np.repeat(np.arange(len(design)), [len(split.test) for split in design]),
    )
    aligned = {name: [r.aligned for r in own if r.aligned] for name, own in results.items()}
    majority = None
    if isinstance(likelihood, Categorical):
        majority = float(np.mean([majority_rate(data.labels[split.test]) for split in design]))
    return Comparison(
        design,
        _standings(results, tested, specificity),
        _standings(aligned, tested, specificity) if aligned[first] else None,
        results[first][0],
        data.groups is not None,
        majority,
        logged,
        notes,
    )


def _standings(
    results: Mapping[str, Sequence[Result]], tested: Outcomes, specificity: float | None
) -> Standings:
    records = [
        {"split": number, "contender": name, **result.scores}
        for number, row in enumerate(zip(*results.values(), strict=True), 1)
        for name, result in zip(results, row, strict=True)
    ]
    scores = pd.DataFrame(records)
    outcomes = {
        name: replace(tested, predictive=np.vstack([_restated(r, tested.likelihood) for r in own]))
        for name, own in results.items()
    }
    if specificity is not None:
        first = next(iter(results))
        calls = np.concatenate([_calls(r, tested, specificity) for r in results[first]])
        outcomes[first] = replace(outcomes[first], decided=calls)
    return Standings(scores.astype(dict.fromkeys(scores.columns[2:], float)), outcomes)


def _restated(result: Result, common: Likelihood) -> NDArray[np.float64]:
    """A split's predictive, in the terms of the likelihood of all rows."""
    own, predictive = result.likelihood, result.predictive
    if isinstance(own, Categorical) and isinstance(common, Categorical):
        # With groups, a rare class can be absent from the training rows.
        return predictive @ (own.classes[:, None] == common.classes)
    if isinstance(own, Gaussian) and isinstance(common, Gaussian):
        mean = (own.expected(predictive) - common.mean) / common.deviation
        spread = (predictive[:, 1] - predictive[:, 0] ** 2) * (
            own.deviation / common.deviation
        ) ** 2
        return np.c_[mean, mean**2 + spread]
    return predictive


def _calls(result: Result, tested: Outcomes, specificity: float) -> NDArray[np.int64]:
    """By the threshold that this split's model picks on its own held-out rows."""
    assert result.model is not None
    assert result.prediction is not None
    places = tested.likelihood.encode(result.model.classes)
    positive = next(iter(np.flatnonzero(places == tested.positive).tolist()), None)
    return places[decide(deciding(result.model, positive, specificity), result.prediction)]


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
