"""Writes the files of a finished run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from rpvbnn.atomic import write_file
from rpvbnn.data.splits import Splits
from rpvbnn.display.page import to_csv
from rpvbnn.display.plots import to_file
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.storage import save_model
from rpvbnn.outcomes.base import Prediction
from rpvbnn.report.elbo_plot import elbo_figure
from rpvbnn.report.model_page import ModelReport, dimension_png
from rpvbnn.settings import flatten
from rpvbnn.sweep.folder import upgrade

_CALIBRATION = ("ece", "brier")  # the last columns of a study's tables


def write_outputs(
    folder: Path, model: Ensemble, data: Splits, tested: Prediction, summary: Mapping[str, Any]
) -> None:
    """summary.json is removed first and written last, so it marks the other files as complete."""
    source = summary["provenance"]["config"]["data"]
    title = source.get("_target_") or source["name"]
    if title == "file":
        paths = (source.get("blocks") or {"": source["path"]}).values()
        title = ", ".join(Path(path).name for path in paths)
    report = ModelReport(model, data.train, data.test, tested.predictive)
    reasons = model.unusual(model.rows(data.test.features))
    predictions = replace(tested, flagged=reasons != "").table(data.test.names)
    predictions = predictions.assign(flag=reasons, **model.outcome.label_columns(data.test.labels))
    files: dict[str, str | bytes] = {
        "members.csv": model.findings.members.to_csv(index=False),
        "test_predictions.csv": to_csv(predictions),
        "report.html": report.page(title, data.notes, summary["warnings"]).html(),
        "dimensions.png": dimension_png(model),
        "elbos.pdf": to_file(elbo_figure(model.findings.members, summary), "pdf"),
        "summary.json": json.dumps(summary, indent=1, allow_nan=False) + "\n",
    }
    (folder / "summary.json").unlink(missing_ok=True)
    save_model(model, folder / "model", overwrite=True)
    for name, content in files.items():
        write_file(folder / name, content)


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
        **{f"test_{k}": value for k, value in summary["test"].items() if k not in _CALIBRATION},
    }


def scores_by_part(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """By names such as `val.log_loss`."""
    found = flatten({part: summary.get(part) or {} for part in ("train", "val", "test")})
    keys = sorted(found, key=lambda key: key.endswith(_CALIBRATION))
    return {key: found[key] for key in keys if not key.endswith(".rows")}


def read_summary(folder: Path) -> dict[str, Any] | None:
    """None for a run that is unfinished."""
    path = folder / "summary.json"
    return upgrade.summary(json.loads(path.read_bytes())) if path.exists() else None


def read_members(folder: Path) -> pd.DataFrame:
    return upgrade.members(pd.read_csv(folder / "members.csv", engine="pyarrow"))
