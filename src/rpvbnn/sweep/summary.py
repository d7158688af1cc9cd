"""The content of `summary.json`, and the few lines that end a run."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from rpvbnn.data.sources import Data
from rpvbnn.ensemble.metrics import majority_rate, score
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.projections.families import LEARNT
from rpvbnn.report.summary import caveats, model_summary
from rpvbnn.sweep import provenance
from rpvbnn.sweep.manifest import FORMAT_VERSION, Manifest
from rpvbnn.sweep.runner import FolderRunner

_SIGNIFICANCE = 0.05
_ERRORS_APART = 2.0


def summarise(
    model: Ensemble,
    data: Data,
    probabilities: NDArray[np.float64],
    manifest: Manifest,
    runner: FolderRunner,
    seconds: float,
) -> dict[str, Any]:
    """`probabilities` are those of the test rows."""
    test: dict[str, Any] = score(probabilities, data.test.labels, model.classes)
    test["rows"], majority = len(data.test), majority_rate(data.test.labels)
    members = model.findings.members
    summary = {
        "format_version": FORMAT_VERSION,
        **model_summary(model),
        "majority_rate": majority,
        "beats_majority": beats_majority(test["accuracy"], majority, len(data.test)),
        "test": test,
        "stages": [_stage(rows) for _, rows in members.groupby("stage")],
        "complete": not runner.missing,
        "missing": [member.name for member in runner.missing],
        "diverged": [member.name for member in runner.diverged],
        "seconds": round(seconds, 1),
        "provenance": {
            "seed": model.settings.seed,
            "versions": provenance.versions(),
            "git_commit": provenance.git_commit(),
            "data_hash": data.hash,
            "device": ", ".join(sorted(runner.found.devices)),
            "overrides": manifest.overrides,
            "config": manifest.config,
        },
    }
    return summary | {"warnings": _warnings(summary, model)}


def beats_majority(accuracy: float, majority: float, rows: int) -> bool:
    """A one-sided binomial test of the accuracy against the majority rate."""
    return bool(bdtrc(round(accuracy * rows) - 1, rows, majority) < _SIGNIFICANCE)


def describe(summary: dict[str, Any], folder: Path) -> str:
    test, (low, high) = summary["test"], summary["neighborhood"]
    counts = " + ".join(str(stage["members"]) for stage in summary["stages"])
    lines = {
        "Best dimension": summary["best_dim"],
        "Neighbourhood": f"{low} to {high}",
        "Effective members": f"{summary['effective_members']:.1f} (trained: {counts})",
        "Test accuracy": f"{test['accuracy']:.3f} on {test['rows']} rows "
        f"(majority rate {summary['majority_rate']:.3f})",
        "Test AUC": "undefined" if test["auc"] is None else f"{test['auc']:.3f}",
        "Test log-loss": f"{test['log_loss']:.3f}",
        "Files": f"{folder} (summary.json, members.csv, report.html, model/)",
    }
    table = [f"{label:<19}{value}" for label, value in lines.items()]
    return "\n".join(["", *table, *(f"Warning: {warning}" for warning in summary["warnings"])])


def _stage(members: pd.DataFrame) -> dict[str, Any]:
    """ELBOs on different folds are of different rows, so those have no leader."""
    leaders = members[~members.diverged & members.fold.isna()].nlargest(2, "elbo")
    gap = error = apart = None
    if len(leaders) == 2:
        gap, error = (
            float(leaders.elbo.iloc[0] - leaders.elbo.iloc[1]),
            math.hypot(*leaders.elbo_se),
        )
        apart = gap > _ERRORS_APART * error
    return {
        "stage": int(members.stage.iloc[0]),
        "members": len(members),
        "elbo_gap": gap,
        "elbo_gap_se": error,
        "leaders_told_apart": apart,
    }


def _warnings(summary: dict[str, Any], model: Ensemble) -> list[str]:
    warnings = []
    if not summary["beats_majority"]:
        warnings.append(
            "The test accuracy is no better than the majority rate, allowing for sampling noise."
        )
        if not LEARNT.keys() & set(model.settings.projection.families):
            warnings[-1] += " Try method=guided, which learns its projections from the data."
    if count := len(summary["missing"]):
        warnings.append(f"This result is partial. Members without a result: {count}.")
    return warnings + caveats(model)
