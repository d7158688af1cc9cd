"""The content of `summary.json`, and the few lines that end a run."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from rpvbnn.data.dataset import Dataset
from rpvbnn.data.splits import Splits
from rpvbnn.ensemble.convergence import leaders
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.likelihoods.class_scores import majority_rate, score
from rpvbnn.projections.families import LEARNT
from rpvbnn.report.summary import caveats, model_summary
from rpvbnn.sweep import provenance
from rpvbnn.sweep.folder.manifest import FORMAT_VERSION, Manifest
from rpvbnn.sweep.runner import FolderRunner

_SIGNIFICANCE = 0.05
_VALIDATION = "accuracy {accuracy:.3f}, log-loss {log_loss:.3f} on {rows} rows"
# Predicting all of a long table's training rows would take longer than it is worth.
_MOST_TRAINING_ROWS = 10_000


def summarise(
    model: Ensemble,
    data: Splits,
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
        "train": _scores(model, data.train, _MOST_TRAINING_ROWS),
        "val": data.validation and _scores(model, data.validation, len(data.validation)),
        "engine": _engine(runner, model),
        "stages": [_stage(rows) for _, rows in members.groupby("stage")],
        "complete": not runner.missing,
        "missing": [member.name for member in runner.missing],
        "diverged": [result.member.name for result in runner.used if result.diverged],
        "seconds": round(seconds, 1),
        "provenance": {
            "seed": model.settings.seed,
            **provenance.code(manifest.config),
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
        **({"Validation": _VALIDATION.format(**summary["val"])} if summary["val"] else {}),
        "Test accuracy": f"{test['accuracy']:.3f} on {test['rows']} rows "
        f"(majority rate {summary['majority_rate']:.3f})",
        "Test AUC": "undefined" if test["auc"] is None else f"{test['auc']:.3f}",
        "Test log-loss": f"{test['log_loss']:.3f}",
        "Files": f"{folder} (summary.json, members.csv, report.html, model/)",
    }
    table = [f"{label:<19}{value}" for label, value in lines.items()]
    return "\n".join(["", *table, *(f"Warning: {warning}" for warning in summary["warnings"])])


def _scores(model: Ensemble, rows: Dataset, most: int) -> dict[str, Any]:
    rows = rows if len(rows) <= most else rows.take(np.linspace(0, len(rows) - 1, most).astype(int))
    predicted = model.predict(rows.features, model.settings.trainer.accelerator).predictive
    return {**score(predicted, rows.labels, model.classes), "rows": len(rows)}


def _engine(runner: FolderRunner, model: Ensemble) -> str:
    """That of most members of the last stage. The first release kept only their device."""
    stage = runner.used[-1].member.stage
    engines = [r.engine for r in runner.used if r.engine and r.member.stage == stage]
    if engines or model.settings.trainer.engine == "autograd":
        return statistics.mode(engines or ["autograd"])
    return "cpu" if runner.found.devices == {"cpu"} else "gpu"


def _stage(members: pd.DataFrame) -> dict[str, Any]:
    lead = leaders(members)
    return {
        "stage": int(members.stage.iloc[0]),
        "members": len(members),
        "elbo_gap": lead and lead.gap,
        "elbo_gap_se": lead and lead.error,
        "leaders_told_apart": lead and lead.told_apart,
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
