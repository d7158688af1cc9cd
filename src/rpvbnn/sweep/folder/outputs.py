"""Writes the files of a finished run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpvbnn.atomic import write_file
from rpvbnn.data.splits import Splits
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.storage import save_model
from rpvbnn.report import dimension_png, model_report
from rpvbnn.settings import flatten


def write_outputs(
    folder: Path,
    model: Ensemble,
    data: Splits,
    test_probabilities: NDArray[np.float64],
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
        test_probabilities=test_probabilities,
        warnings=summary["warnings"],
    )
    plot = dimension_png(model)
    (folder / "summary.json").unlink(missing_ok=True)
    save_model(model, folder / "model", overwrite=True)
    write_file(folder / "members.csv", model.findings.members.to_csv(index=False))
    write_file(folder / "report.html", report)
    write_file(folder / "dimensions.png", plot)
    write_file(folder / "summary.json", json.dumps(summary, indent=1, allow_nan=False) + "\n")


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
