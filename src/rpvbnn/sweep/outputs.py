"""Writes the files of a finished run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.atomic import write_file
from rpvbnn.data.sources import Data
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.storage import save_model
from rpvbnn.report import dimension_png, model_report


def write_outputs(
    folder: Path,
    model: Ensemble,
    data: Data,
    test_probabilities: NDArray[np.float64],
    summary: Mapping[str, Any],
) -> None:
    """summary.json goes first and comes back last, so it vouches for the files beside it."""
    source = summary["provenance"]["config"]["data"]
    title = Path(source["path"]).name if source["name"] == "file" else source["name"]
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


def write_index(root: Path, summaries: Mapping[str, Mapping[str, Any] | None]) -> None:
    """A row for each group; one that could not be averaged has no figures."""
    rows = [
        {"folder": name, **(headline(summary) if summary else {"complete": False})}
        for name, summary in summaries.items()
    ]
    write_file(root / "index.csv", pd.DataFrame(rows, dtype=object).to_csv(index=False))
