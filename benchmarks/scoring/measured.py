"""Scores on assays as they were measured, on new cohorts, and on numbers and survival."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scoring import assays, shifts
from benchmarks.scoring.trials import Record, Trials, mean
from benchmarks.timing.markdown import section
from rpvbnn.data.dataset import Dataset
from rpvbnn.evaluation.contenders import title_of
from rpvbnn.outcomes import OUTCOMES

Splitter = Callable[[Dataset], Iterable[assays.Split]]
Table = dict[str, dict[str, list[Record]]]  # by data set, then by contender
_PERCENT = {"accuracy", "coverage"}
_COHORT_SCORES = ("auc", "balanced_accuracy", "log_loss")
_ALIGNED = tuple(f"aligned_{score}" for score in _COHORT_SCORES)
_LEFT_OUT = "AUC / balanced accuracy / log-loss of each cohort, predicted from the others"
_RANKS = "Ridge on each cohort's ranks"


def raw_assays(trials: Trials, data: Path, splits: int) -> str:
    table = _run(trials, data, "assays", _seeded(count := min(splits, 4)))
    note = f"Test accuracy in percent / log-loss. Means of {count} splits."
    return _section("Assays", note, table, ["accuracy", "log_loss"])


def cohorts(trials: Trials, data: Path, splits: int) -> str:
    table = _run(trials, data, "cohorts", assays.new_cohorts)
    alone = _section("A new cohort, each row alone", f"{_LEFT_OUT}.", table, _COHORT_SCORES)
    tables = assays.tables(data, "cohorts")
    aligned = _aligned(trials, table, {name: assays.new_cohorts(t) for name, t in tables})
    return f"{_section('A new cohort, aligned', f'{_LEFT_OUT}.', aligned, _ALIGNED)}\n\n{alone}"


def shifted_assays(trials: Trials, data: Path, splits: int) -> str:
    def each() -> dict[str, Iterable[assays.Split]]:
        tables = ((name, t) for name, t in assays.tables(data, "assays") if shifts.suits(t))
        return {name: assays.new_cohorts(shifts.in_cohorts(t, 0)) for name, t in tables}

    table = {
        name: {method: trials.run_on(method, name, own) for method in trials.chosen(["guided"])}
        for name, own in each().items()
    }
    note = f"{_LEFT_OUT}. Each assay is made into {shifts.COHORTS} cohorts."
    return _section("Simulated cohorts, aligned", note, _aligned(trials, table, each()), _ALIGNED)


def regression(trials: Trials, data: Path, splits: int) -> str:
    table = _run(trials, data, "regression", _seeded(count := min(splits, 5)))
    note = f"Test R², and how often the 90% intervals cover. Means of {count} splits."
    return _section("Numbers", note, table, ["r2"], "regression", "coverage")


def survival(trials: Trials, data: Path, splits: int) -> str:
    table = _run(trials, data, "survival", _seeded(count := min(splits, 5)))
    note = f"Harrell's concordance on test rows. Means of {count} splits."
    return _section("Survival", note, table, ["concordance"], "survival")


def _aligned(trials: Trials, table: Table, splits: dict[str, Iterable[assays.Split]]) -> Table:
    """Add a ridge regression on each cohort's ranks to the contenders."""

    def ranked(name: str) -> list[Record]:
        splits_ranked = ((_ranks(train), _ranks(test)) for train, test in splits[name])
        return trials.run_on("ridge", f"ranks of {name}", splits_ranked)

    return {name: {**table[name], _RANKS: ranked(name)} for name in table}


def _ranks(table: Dataset) -> Dataset:
    """Replace each value by its feature's mid-rank within its cohort, from -0.5 to 0.5."""
    cohorts = pd.DataFrame(table.features).groupby(table.batches)
    shares = (cohorts.rank() - 0.5) / cohorts.transform("count") - 0.5
    return replace(table, features=shares.to_numpy())


def _seeded(count: int) -> Splitter:
    return lambda table: (assays.split(table, seed) for seed in range(count))


def _run(trials: Trials, data: Path, folder: str, splitter: Splitter) -> Table:
    return {
        name: {
            contender: trials.run_on(contender, name, splitter(table))
            for contender in trials.methods + trials.chosen(table.kind.baselines())
        }
        for name, table in assays.tables(data, folder)
    }


def _section(
    title: str,
    note: str,
    table: Table,
    scores: Sequence[str],
    task: str = "classification",
    of_ours: str | None = None,
) -> str:
    """The last row is the mean over the data sets."""
    contenders = list(next(iter(table.values())))
    columns = [(c, scores) for c in contenders] + [(contenders[0], [of_ours])] * bool(of_ours)
    rows = []
    for name, sets in [*((name, [name]) for name in table), ("**Mean**", list(table))]:
        cells = [
            " / ".join(_figure(k, np.mean([mean(table[s][c], k) for s in sets])) for k in keys)
            for c, keys in columns
        ]
        rows.append([name, *cells])
    header = [c if c == _RANKS else title_of(c, OUTCOMES[task]) for c in contenders]
    header += [str(of_ours).capitalize()] * bool(of_ours)
    return section(title, note, ["Data", *header], rows)


def _figure(score: str, value: float) -> str:
    return f"{100 * value:.1f}" if score in _PERCENT else f"{value:.3f}"
