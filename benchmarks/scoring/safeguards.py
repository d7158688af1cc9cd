"""Whether flags, prediction sets and the verdict on signal keep their promises."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.scoring import assays, sets
from benchmarks.scoring.trials import Record, Trials, mean
from benchmarks.timing.markdown import section
from rpvbnn import RPVBNNClassifier
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.views import Logarithms

_TRIES = 40
# Flags read the table alone, so the least fit will do.
_LEAST = {"projection.families": ["linear"], "preprocess.views": ["raw"]}


def flags(trials: Trials, data: Path, splits: int) -> str:
    records = [
        trials.remember({"flags": name}, partial(_flagged, *assays.split(table, 0)))
        for name, table in classes_tables(data)
    ]
    rows = [[k, f"{100 * mean(records, k):.1f}"] for k in records[0] if k != "inputs"]
    note = f"Percent of test rows, the mean over one split each of {len(records)} tables."
    return section("Unusual samples", note, ["Rows", "Flagged"], rows)


def rare_class(trials: Trials, data: Path, splits: int) -> str:
    records = [trials.remember({"rare class": s}, partial(_rare, s)) for s in range(_TRIES)]
    row = [f"{100 * mean(records, key):.1f}" for key in ("common", "rare")]
    note = f"90% sets at 93:7, over {_TRIES} tables of 200 × 300 with five shifted features."
    header = ["Covers the common class", "Covers the rare class", "Set size"]
    return section("A rare class", note, header, [[*row, f"{mean(records, 'size'):.2f}"]])


def replicates(trials: Trials, data: Path, splits: int) -> str:
    rows = []
    for named in (True, False):
        inputs = ({"replicates": seed, "named": named} for seed in range(_TRIES))
        found = [trials.remember(i, partial(_noise, i["replicates"], named)) for i in inputs]
        signals, accuracy = sum(r["signal"] for r in found), 100 * mean(found, "accuracy")
        rows.append(
            ["Named" if named else "Not named", f"{signals} of {_TRIES}", f"{accuracy:.1f}"]
        )
    note = "30 subjects of pure noise in 500 features, each measured three times at r = 0.98."
    return section("Replicates", note, ["Subjects", "Signal found", "Held-out accuracy"], rows)


def classes_tables(data: Path) -> Iterator[tuple[str, Dataset]]:
    wide = ((name, _wide(data / "wide" / f"{name}.mat")) for name in sets.WIDE)
    return chain(assays.tables(data, "assays"), wide)


def _wide(path: Path) -> Dataset:
    from scipy.io import loadmat

    content = loadmat(path)
    return Dataset(content["X"].astype(np.float64), content["Y"].ravel())


def fit_quietly(train: Dataset, seed: int, **parameters: object) -> RPVBNNClassifier:
    with warnings.catch_warnings(action="ignore"):
        model = RPVBNNClassifier(random_state=seed, **parameters)
        return model.fit(train.features, train.labels, train.groups, train.batches)


def _flagged(train: Dataset, test: Dataset, _: Path) -> Record:
    model, x = fit_quietly(train, 0, max_epochs=1, settings=_LEAST), test.features
    unlogged = np.nanmax(train.features) > 30 or Logarithms.suits(train.features)
    mistaken = np.log2(x.clip(0) + 1) if unlogged else 2**x

    def share(rows: np.ndarray) -> tuple[float, bool]:
        with warnings.catch_warnings(record=True, action="always") as heard:
            return float(model.flag_unusual(rows).unusual.mean()), bool(heard)

    changed = {"Ordinary": x, "× 1,000": 1000 * x, "All zero": 0 * x, "Empty": np.nan * x}
    return {name: share(rows)[0] for name, rows in changed.items()} | {
        "Logged or unlogged by mistake": share(mistaken)[0],
        "The same, or their file warned of": float(max(share(mistaken))),
        "Ordinary, or their file warned of": float(max(share(x))),
    }


def _rare(seed: int, _: Path) -> Record:
    x, y = np.random.default_rng(seed).normal(size=(2200, 300)), np.arange(2200) % 100 < 7
    x[y, :5] += 1
    kept = fit_quietly(Dataset(x[:200], y[:200]), seed).predict_set(x[200:])
    covered = {"common": kept[~y[200:], 0].mean(), "rare": kept[y[200:], 1].mean()}
    return covered | {"size": kept.sum(1).mean()}


def _noise(seed: int, named: bool, _: Path) -> Record:
    rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(30), 3)
    x = rng.normal(size=(30, 500))[subjects] + 0.143 * rng.normal(size=(90, 500))
    model = fit_quietly(Dataset(x, subjects % 2, subjects if named else None), seed)
    return {"signal": model.signal_found_, "accuracy": float(model.held_out_scores_.accuracy[0])}
