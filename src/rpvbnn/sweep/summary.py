"""The content of `summary.json`, and the few lines that end a run."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.data.splits import Splits
from rpvbnn.ensemble.convergence import leaders
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.evaluation.diagnostics import diagnostics
from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.likelihoods.class_scores import majority_rate
from rpvbnn.projections.families import LEARNT
from rpvbnn.report.score_panels import score_name
from rpvbnn.report.summary import caveats, model_summary
from rpvbnn.sweep import provenance
from rpvbnn.sweep.folder.manifest import FORMAT_VERSION, Manifest
from rpvbnn.sweep.runner import FolderRunner

_SIGNIFICANCE = 0.05
# The scores that end a run.
_SHOWN = {
    "classification": ("accuracy", "auc", "log_loss"),
    "regression": ("r2", "rmse", "mae"),
    "survival": ("concordance", "log_loss"),
}
_CHANCE = {"r2": 0.0, "concordance": 0.5}
# Predicting all of a long table's training rows would take longer than it is worth.
_MOST_TRAINING_ROWS = 10_000


def summarise(
    model: Ensemble,
    data: Splits,
    predictive: NDArray[np.float64],
    manifest: Manifest,
    runner: FolderRunner,
    seconds: float,
) -> dict[str, Any]:
    """`predictive` is that of the test rows. Only classes have a majority."""
    test: dict[str, Any] = model.likelihood.scores(predictive, data.test.labels)
    test["rows"], task = len(data.test), model.likelihood.task
    majority = majority_rate(data.test.labels) if task == "classification" else None
    members = model.findings.members
    summary = {
        "format_version": FORMAT_VERSION,
        **model_summary(model),
        "majority_rate": majority,
        "beats_majority": majority and beats_majority(test["accuracy"], majority, len(data.test)),
        "test": test,
        "train": _scores(model, data.train, _MOST_TRAINING_ROWS),
        "val": data.validation and _scores(model, data.validation, len(data.validation)),
        "task": task,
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
    better = summary["beats_majority"] if majority else _beats_chance(model, data.test, predictive)
    return summary | {"warnings": _warnings(summary, model, better)}


def beats_majority(accuracy: float, majority: float, rows: int) -> bool:
    """A one-sided binomial test of the accuracy against the majority rate."""
    return bool(bdtrc(round(accuracy * rows) - 1, rows, majority) < _SIGNIFICANCE)


def describe(summary: dict[str, Any], folder: Path) -> str:
    test, val, (low, high) = summary["test"], summary["val"], summary["neighborhood"]
    counts = " + ".join(str(stage["members"]) for stage in summary["stages"])
    first, *_, last = names = _SHOWN[summary["task"]]
    lines = {
        "Best dimension": summary["best_dim"],
        "Neighbourhood": f"{low} to {high}",
        "Effective members": f"{summary['effective_members']:.1f} (trained: {counts})",
    }
    if val:
        both = ", ".join(f"{score_name(name)} {_figure(val[name])}" for name in (first, last))
        lines["Validation"] = f"{both} on {val['rows']} rows"
    lines |= {f"Test {score_name(name)}": _figure(test[name]) for name in names}
    lines[f"Test {score_name(first)}"] += f" on {test['rows']} rows"
    if majority := summary["majority_rate"]:
        lines[f"Test {score_name(first)}"] += f" (majority rate {majority:.3f})"
    lines["Files"] = f"{folder} (summary.json, members.csv, report.html, model/)"
    table = [f"{label:<19}{value}" for label, value in lines.items()]
    return "\n".join(["", *table, *(f"Warning: {warning}" for warning in summary["warnings"])])


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}" if abs(value) > 0.01 else f"{value:.3g}"


def _beats_chance(model: Ensemble, test: Dataset, predictive: NDArray[np.float64]) -> bool:
    """Whether the 95% interval of the headline score lies above what no signal would give."""
    groups = np.arange(len(test)) if test.groups is None else numbered(test.groups)
    outcomes = Outcomes(model.likelihood, predictive, test.labels, test.names, groups, "test rows")
    headline = model.likelihood.headline
    return bool(diagnostics(outcomes)["low"].get(headline, np.nan) > _CHANCE[headline])


def _scores(model: Ensemble, rows: Dataset, most: int) -> dict[str, Any]:
    rows = rows if len(rows) <= most else rows.take(np.linspace(0, len(rows) - 1, most).astype(int))
    predicted = model.predict(rows.features, model.settings.trainer.accelerator).predictive
    return {**model.likelihood.scores(predicted, rows.labels), "rows": len(rows)}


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


def _warnings(summary: dict[str, Any], model: Ensemble, beats_chance: bool) -> list[str]:
    warnings = []
    if not beats_chance:
        score = score_name(_SHOWN[summary["task"]][0])
        rival = "the majority rate" if summary["majority_rate"] else "chance"
        warnings.append(f"The test {score} is no better than {rival}, allowing for sampling noise.")
        if not LEARNT.keys() & set(model.settings.projection.families):
            warnings[-1] += " Try method=guided, which learns its projections from the data."
    if count := len(summary["missing"]):
        warnings.append(f"This result is partial. Members without a result: {count}.")
    return warnings + caveats(model)
