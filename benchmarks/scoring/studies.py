"""Studies that run through train.py, in folders that resume."""

import contextlib
import hashlib
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.scoring.sets import path_override
from benchmarks.scoring.trials import Record
from rpvbnn.sweep.main import train

SENSITIVITY = {
    "lr": "trainer.lr",
    "batch_size": "trainer.batch_size",
    "projections": "averaging.search_members",
    "width": "model.hidden",
}


def run_study(trials: Path, overrides: Sequence[str]) -> Path:
    """Its folder, in which a finished study is left as it is."""
    folder = trials / f"study-{hashlib.sha256(' '.join(overrides).encode()).hexdigest()[:12]}"
    if not _finished(folder):
        print(" ".join(overrides), file=sys.stderr, flush=True)
        with contextlib.redirect_stdout(sys.stderr):
            train(["-m", *overrides, "logger=none", path_override("hydra.sweep.dir", folder)])
    return folder


def best_width(trials: Path, overrides: Sequence[str]) -> Record:
    """The run of a protocol whose second stage did best on validation rows."""
    best = folder = run_study(trials, overrides)
    if (folder / "study.csv").exists():  # a single width makes no study
        index, study = (pd.read_csv(folder / name) for name in ("index.csv", "study.csv"))
        best = folder / index.folder[study.best.idxmax()]
    summary = json.loads((best / "summary.json").read_text())
    plot = shutil.copy(best / "dimensions.png", trials / f"{folder.name}.png")
    return {
        **summary["test"],
        **{key: summary[key] for key in ("best_dim", "neighborhood", "warnings")},
        "train_accuracy": summary["train"]["accuracy"],
        "seconds": max(json.loads(p.read_text())["seconds"] for p in folder.rglob("summary.json")),
        "width": summary["provenance"]["config"]["averaging"]["refit_hidden"],
        "plot": Path(plot).name,
    }


def sensitivity(trials: Path, overrides: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Each key's `study.csv`, on Simulate IV."""
    return {
        key: pd.read_csv(
            run_study(trials, [f"experiment=sensitivity/{name}", *overrides]) / "study.csv"
        )
        for name, key in SENSITIVITY.items()
    }


def _finished(folder: Path) -> bool:
    if (folder / "index.csv").exists():
        return bool(pd.read_csv(folder / "index.csv").complete.all())
    return (folder / "summary.json").exists()
