"""Panels beside the lasso: of ten on real tables and new cohorts, and of a size that data set."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.svm import l1_min_c

from benchmarks.scoring import assays
from benchmarks.scoring.safeguards import classes_tables, fit_quietly
from benchmarks.scoring.trials import Record, Trials, mean
from benchmarks.timing.markdown import section
from rpvbnn.data.dataset import Dataset
from rpvbnn.pipeline.fit import prepare
from rpvbnn.presets import method_settings
from rpvbnn.training.problem import ALIGNED

_SIZE = 10
_COHORTS = "crc_metagenomes"
_TRIES = 20
_SHIFTED = 10


def panel(trials: Trials, data: Path, splits: int) -> str:
    count, rng = min(splits, 2), np.random.default_rng(0)
    tables = {name: table for name, table in classes_tables(data) if table.strata.max() == 1}

    def record(name: str, table: Dataset, seed: int) -> Record:
        inputs = {"panel of ten": name, "seed": seed}
        return trials.remember(inputs, partial(_of_ten, *assays.split(table, seed), seed))

    given = [record(name, table, seed) for name, table in tables.items() for seed in range(count)]
    shuffled = [
        record(f"{name}, shuffled", Dataset(table.features, rng.permutation(table.labels)), 0)
        for name, table in tables.items()
    ]
    rows = [
        [name, *(f"{mean(own, key):.3f}" for key in ("test", "estimate", "lasso")), _linear(own)]
        for name, own in (("As given", given), ("Shuffled", shuffled))
    ]
    note = f"AUC, the mean over {count} splits each of the {len(tables)} tables of two classes."
    header = ["Labels", "Test", "The model's own estimate", "A lasso held to ten", "Equations"]
    return section("A panel of ten", note, header, rows)


def panel_cohorts(trials: Trials, data: Path, splits: int) -> str:
    table = dict(assays.tables(data, "cohorts"))[_COHORTS]
    found = {}
    for seed, (train, test) in enumerate(assays.new_cohorts(table)):
        assert test.batches is not None
        inputs = {"panel of ten": _COHORTS, "cohort": (cohort := str(test.batches[0]))}
        found[cohort] = [trials.remember(inputs, partial(_of_ten, train, test, seed))]
    found["**Mean**"] = [own[0] for own in found.values()]
    keys = "test", "lasso", "aligned", "aligned lasso"
    rows = [[name, *(f"{mean(own, key):.3f}" for key in keys)] for name, own in found.items()]
    note = f"AUC on each cohort of `{_COHORTS}`, by a fit on the others."
    header = ["Cohort", "Panel", "Lasso", "Panel, aligned", "Lasso, aligned"]
    return section("A panel of ten on a new cohort", note, header, rows)


def panel_auto(trials: Trials, data: Path, splits: int) -> str:
    rows = []
    for title, shift in (("Ten shifted by 0.8", 0.8), ("Noise", 0.0)):
        found = [
            trials.remember({"auto panel": shift, "seed": seed}, partial(_auto, shift, seed))
            for seed in range(_TRIES)
        ]
        for name, key in (("`--panel auto`", "ours"), ("Cross-validated lasso", "lasso")):
            sizes = np.array([len(record[key]) for record in found])
            true = np.array([np.less(r[key], _SHIFTED * bool(shift)).sum() for r in found])
            false = ((sizes - true) / sizes.clip(1)).mean()
            figures = f"{sizes.mean():.1f}", f"{true.mean():.1f}", f"{false:.3f}"
            rows.append([title, name, *figures, f"{(sizes == 0).sum()} of {_TRIES}"])
    note = f"Means over {_TRIES} tables of 200 × 2,000, with two equal classes."
    header = ["Features", "Chosen by", "Size", "True", "False discovery rate", "Empty"]
    return section("A panel whose size the data set", note, header, rows)


def _linear(records: list[Record]) -> str:
    return f"{sum(record['linear'] for record in records)} of {len(records)}"


def _of_ten(train: Dataset, test: Dataset, seed: int, _: Path) -> Record:
    """The lasso gets the whole table's logarithms; the panel gets only its own columns."""
    model = fit_quietly(train, seed, panel_size=_SIZE)
    auc = partial(roc_auc_score, test.labels)
    problem = prepare(train, method_settings("guided", {"preprocess.views": ["log", "raw"]}))
    main, own = problem.table(), test.features[:, model.panel_]
    with warnings.catch_warnings(action="ignore"):
        record = {
            "test": auc(model.predict_proba(own)[:, 1]),
            "estimate": float(model.held_out_scores_.auc[0]),
            "linear": model.equation_ is not None,
            "lasso": auc(_lasso(main.x, train.labels).decision_function(main.apply(test.features))),
        }
        if test.batches is not None:
            lasso = _lasso(problem.variant(ALIGNED).table().x, train.labels)
            scaling = main.preparation.aligned(test.features, problem.settings.preprocess)
            record["aligned"] = auc(model.predict_proba(own, batches=test.batches)[:, 1])
            record["aligned lasso"] = auc(
                lasso.decision_function(scaling.apply(test.features, np.float32))
            )
    return record


def _lasso(x: Any, y: Any) -> LogisticRegression:
    """The weakest penalty that keeps at most ten features."""
    for c in l1_min_c(x, y, loss="log") * np.geomspace(1.01, 100, 60):
        fitted = LogisticRegression(C=c, l1_ratio=1, solver="liblinear", random_state=0)
        if np.count_nonzero(fitted.fit(x, y).coef_) > _SIZE:
            break
        lasso = fitted
    return lasso


def _auto(shift: float, seed: int, _: Path) -> Record:
    x, y = np.random.default_rng(seed).normal(size=(200, 2000)), np.arange(200) % 2
    x[:, :_SHIFTED] += shift * y[:, None]
    # The choice is made before any network is trained, so the least fit will do.
    least = {"max_epochs": 1, "settings": {"projection.families": ["linear"]}}
    lasso = LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0)
    search = GridSearchCV(lasso, {"C": np.geomspace(0.01, 3, 10)}, scoring="neg_log_loss")
    return {
        "ours": fit_quietly(Dataset(x, y), seed, panel_size="auto", **least).panel_,
        "lasso": np.flatnonzero(search.fit(x, y).best_estimator_.coef_).tolist(),
    }
