"""Writes the files of a finished run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rpvbnn.atomic import write_file
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.splits import Splits
from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.ensemble.storage import save_model
from rpvbnn.ensemble.vetting import unusual
from rpvbnn.report import dimension_png, model_report
from rpvbnn.report.predictions import Predicted
from rpvbnn.report.spreadsheet import to_csv
from rpvbnn.settings import flatten


def write_outputs(
    folder: Path,
    model: Ensemble,
    data: Splits,
    tested: Prediction,
    summary: Mapping[str, Any],
) -> None:
    """summary.json goes first and comes back last, so it vouches for the files beside it."""
    source = summary["provenance"]["config"]["data"]
    title = source.get("_target_") or source["name"]
    title = Path(source["path"]).name if title == "file" else title
    report = model_report(
        model,
        title=title,
        notes=data.notes,
        train=data.train,
        test=data.test,
        test_probabilities=tested.predictive,
        warnings=summary["warnings"],
    )
    plot, predictions = dimension_png(model), to_csv(_test_table(model, data.test, tested))
    (folder / "summary.json").unlink(missing_ok=True)
    save_model(model, folder / "model", overwrite=True)
    write_file(folder / "members.csv", model.findings.members.to_csv(index=False))
    write_file(folder / "test_predictions.csv", predictions)
    write_file(folder / "report.html", report)
    write_file(folder / "dimensions.png", plot)
    write_file(folder / "summary.json", json.dumps(summary, indent=1, allow_nan=False) + "\n")


def _test_table(model: Ensemble, test: Dataset, tested: Prediction) -> pd.DataFrame:
    """As `rpvbnn predict` writes it, and then the known outcomes."""
    reasons, fields = unusual(model, model.rows(test.features)), test.labels.dtype.names
    known = {name: test.labels[name] * 1 for name in fields or ()} or {"label": test.labels}
    return Predicted(model, tested, reasons != "").table(test.names).assign(flag=reasons, **known)


def headline(summary: Mapping[str, Any]) -> dict[str, Any]:
    """The scalar results, for tables and trackers."""
    low, high = summary["neighborhood"]
    return {
        "complete": summary["complete"],
        "best_dim": summary["best_dim"],
        "neighborhood_low": low,
        "neighborhood_high": high,
        "effective_members": summary["effective_members"],
        "majority_rate": summary["majority_rate"],
        **{f"test_{name}": value for name, value in summary["test"].items()},
    }


def scores_by_part(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """By names such as `val.log_loss`."""
    found = flatten({part: summary.get(part) or {} for part in ("train", "val", "test")})
    return {key: value for key, value in found.items() if not key.endswith(".rows")}


def read_summary(folder: Path) -> dict[str, Any] | None:
    """None for a run that is unfinished."""
    path = folder / "summary.json"
    return json.loads(path.read_bytes()) if path.exists() else None
