"""One contender on one split, kept on disk so that a long benchmark resumes."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn import __version__
from rpvbnn.arrays import Labels, numbered
from rpvbnn.atomic import write_file
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.loading import load_data
from rpvbnn.data.splits import Source, Splits
from rpvbnn.evaluation.contenders import Result, run_contender
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.tables import feature_ranking
from rpvbnn.outcomes.base import Prediction, Request
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.outcomes.numbers.outcome import Numbers
from rpvbnn.presets import METHODS, method_settings
from rpvbnn.report.model_page import dimension_png
from rpvbnn.settings import Settings
from rpvbnn.sweep.config import compose_config, to_settings

Record = dict[str, Any]
ALPHA = 0.1


@dataclass(frozen=True)
class Trials:
    folder: Path
    only: Sequence[str] = ()  # the contenders to run, if not all

    def chosen(self, contenders: Iterable[str]) -> list[str]:
        return [name for name in contenders if not self.only or name in self.only]

    @property
    def methods(self) -> list[str]:
        """The chosen ones of the two methods that the accuracy benchmark describes."""
        return self.chosen(("guided", "evidence"))

    def run(self, contender: str, overrides: Sequence[str], splits: int) -> list[Record]:
        """`overrides` are those of train.py. Split s is drawn, and fitted, with seed s."""
        return [
            self._trial(contender, *split) for split in each_split(contender, overrides, splits)
        ]

    def run_on(
        self, contender: str, name: str, splits: Iterable[tuple[Dataset, Dataset]]
    ) -> list[Record]:
        """With the defaults, on given splits. Split s is fitted with seed s."""
        settings = method_settings(contender) if contender in METHODS else Settings()
        given = (Splits.of(Source(*split), None, None, 0) for split in splits)
        return [
            self._trial(contender, name, data, settings.override({"seed": seed}))
            for seed, data in enumerate(given)
        ]

    def remember(self, inputs: Record, compute: Callable[[Path], Record]) -> Record:
        """`compute(path)`, unless a record for the same inputs and version is at hand."""
        inputs = {**inputs, "version": __version__}
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        path = self.folder / f"{digest[:20]}.json"
        if not path.exists():
            write_file(path, json.dumps({**compute(path), "inputs": inputs}))
        return json.loads(path.read_text())

    def _trial(self, contender: str, name: str, data: Splits, settings: Settings) -> Record:
        def compute(path: Path) -> Record:
            print(f"{name}, split {settings.seed + 1}: {contender}", file=sys.stderr, flush=True)
            record, model = score_contender(contender, data.train, data.test, settings)
            if model is not None:
                findings = model.findings
                record["best_dim"] = findings.dimension.best
                record["neighborhood"] = findings.neighborhood
                record["signal_found"] = findings.signal_found
                record["interval"] = findings.dimension.interval
                record["has_knee"] = findings.dimension.has_knee
                record["effective_members"] = model.effective_members
                record["top_features"] = feature_ranking(model)["feature"].tolist()[:10]
                record["views"] = model.view_weights
                if settings.seed == 0:
                    write_file(path.with_suffix(".png"), dimension_png(model))
                    record["plot"] = path.with_suffix(".png").name
            return record

        inputs = {"contender": contender, "data": data.hash, "settings": settings.to_dict()}
        return self.remember(inputs, compute)


def score_contender(
    name: str, train: Dataset, test: Dataset, settings: Settings, alpha: float = ALPHA
) -> tuple[Record, Ensemble | None]:
    """Fit once. Returns the scores on the test and the training rows, and a method's model."""
    result = run_contender(name, train, _joined(test, train), settings)
    outcome = result.prediction.outcome
    tested = np.arange(len(test))

    def test_scores(of: Result) -> Record:
        prediction = of.prediction.take(tested)
        scores = outcome.summary(prediction.predictive, test.labels, test.batches)
        return scores | ({} if of.model is None else coverage(prediction, test.labels, alpha))

    key = "accuracy" if isinstance(outcome, Classes) else outcome.headline
    on_train = outcome.summary(result.prediction.predictive[len(test) :], train.labels)
    record = test_scores(result) | {f"train_{key}": on_train[key], "seconds": result.seconds}
    if result.aligned is not None:
        record |= {f"aligned_{k}": value for k, value in test_scores(result.aligned).items()}
    return record, result.model


def _joined(test: Dataset, train: Dataset) -> Dataset:
    """The test rows and then the training rows, as a baseline keeps no model to ask again."""
    stack = pd.concat if isinstance(test.features, pd.DataFrame) else np.concatenate
    features = stack([test.features, train.features])
    labels = np.concatenate([test.labels, train.labels])
    batches = None
    if test.batches is not None:  # the training rows must take no part in aligning the test rows
        batches = np.r_[numbered(test.batches), np.full(len(train), -1)]
    return Dataset(features, labels, batches=batches, task=test.task)


def coverage(prediction: Prediction, labels: Labels, alpha: float) -> Record:
    """How often the sets or the intervals hold the truth, and their mean size."""
    outcome = prediction.outcome
    if isinstance(outcome, Classes):
        sets = outcome.sets(prediction, Request(alpha))
        covered = (sets & outcome.is_class(labels)).any(1)
        return {"coverage": float(covered.mean()), "set_size": float(sets.sum(1).mean())}
    if isinstance(outcome, Numbers):
        low, high = outcome.intervals(prediction, Request(alpha)).T
        covered = (low <= labels) & (labels <= high)
        return {"coverage": float(covered.mean()), "interval_width": float((high - low).mean())}
    return {}


def each_split(
    contender: str, overrides: Sequence[str], splits: int
) -> Iterable[tuple[str, Splits, Settings]]:
    """The data's name, its rows and the settings, for each split."""
    method = [f"method={contender}"] if contender in METHODS else []
    config = compose_config([*method, *overrides])
    name = Path(config["data"].get("path") or config["data"]["name"]).stem
    for seed in range(splits):
        # The published splits take no account of copies.
        data = load_data(config["data"], seed, isolate=False)
        yield name, data, to_settings({**config, "seed": seed})


def mean(records: Sequence[Record], score: str) -> float:
    return float(np.mean([record[score] for record in records]))


def accuracy_and_loss(records: Sequence[Record]) -> str:
    return f"{100 * mean(records, 'accuracy'):.1f} / {mean(records, 'log_loss'):.3f}"


def percent(records: Sequence[Record], score: str) -> str:
    """The mean over the splits, and their standard deviation."""
    values = 100 * np.array([record[score] for record in records], dtype=float)
    return f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")


def span(values: Iterable[int]) -> str:
    ordered = sorted(values)
    return str(ordered[0]) if ordered[0] == ordered[-1] else f"{ordered[0]} to {ordered[-1]}"
