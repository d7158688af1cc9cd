"""The content of `summary.json`, and the few lines that end a run."""

import json
import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from rpvbnn.arrays import Floats
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.splits import Splits
from rpvbnn.methods import method_of
from rpvbnn.methods.report import neighborhood_name
from rpvbnn.methods.weights import leaders
from rpvbnn.model.blocks import block_table
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes import OUTCOMES
from rpvbnn.outcomes.base import Scored
from rpvbnn.outcomes.scores import beats_chance, score_intervals, score_name
from rpvbnn.pipeline.members import equal_mean
from rpvbnn.report.block_cards import block_cards
from rpvbnn.report.summary import caveats
from rpvbnn.sweep import provenance
from rpvbnn.sweep.folder.manifest import Manifest
from rpvbnn.sweep.folder.upgrade import FORMAT_VERSION
from rpvbnn.sweep.predicting import Predictions, Requests
from rpvbnn.sweep.runner import FolderRunner
from rpvbnn.training.problem import Problem

_SIGNIFICANCE = 0.05
# Predicting all of a long table's training rows would take longer than it is worth.
_MOST_TRAINING_ROWS = 10_000
_MOST_AVERAGED = 512  # for the equal mean, which more members would hardly change
_RIVALS = {"best_member": "Best member alone", "equal_mean": "Equal weights"}


def to_score(model: Ensemble, problem: Problem, data: Splits, runner: FolderRunner) -> Requests:
    """List what the model and its rivals must predict for the summary."""
    train = data.train
    if len(train) > _MOST_TRAINING_ROWS:
        train = train.take(np.linspace(0, len(train) - 1, _MOST_TRAINING_ROWS).astype(int))
    unseen = {"test": data.test} | ({"val": data.validation} if data.validation else {})
    requests = {part: (model, rows) for part, rows in (unseen | {"train": train}).items()}
    for name, table in _rivals(model).items():
        rival = equal_mean(model, problem, table, runner.load)
        requests |= {f"{name}.{part}": (rival, rows) for part, rows in unseen.items()}
    return requests


def summarise(
    model: Ensemble,
    data: Splits,
    requests: Requests,
    predictions: Predictions,
    manifest: Manifest,
    runner: FolderRunner,
    seconds: float,
) -> dict[str, Any]:
    """`predictions` answer the `requests` of `to_score`."""
    outcome, findings = model.outcome, model.findings
    labels = data.test.labels
    scores = {name: _scores(*requests[name], predictions[name].predictive) for name in requests}
    test = scores["test"]
    rivals: dict[str, dict[str, Any]] = {
        name: {part: scores.get(f"{name}.{part}") for part in ("test", "val")} for name in _RIVALS
    }
    rivals["best_member"]["row"] = int(_rivals(model)["best_member"]["weight"].idxmax())
    majority = outcome.majority_rate(labels)
    blocks = block_table(model)
    summary = {
        "format_version": FORMAT_VERSION,
        "best_dim": int(findings.dimension.best),
        "neighborhood": [int(end) for end in findings.neighborhood],
        "dim_interval": [int(end) for end in findings.dimension.interval],
        "effective_members": model.effective_members,
        "members_trained": len(findings.members),
        "members_diverged": int(findings.members["diverged"].sum()),
        "members_kept": model.kept_members,
        "signal_found": findings.signal_found,
        "held_out": _held_out_scores(model),
        "majority_rate": majority,
        "beats_majority": majority and beats_majority(test["accuracy"], majority, len(data.test)),
        "test": test,
        "train": scores["train"],
        "val": scores.get("val"),
        "task": outcome.task,
        "engine": _engine(runner),
        "stages": [_stage(rows) for _, rows in model.main.findings.members.groupby("stage")],
        "complete": not runner.missing,
        "missing": [member.name for member in runner.missing],
        "diverged": [result.member.name for result in runner.used if result.diverged],
        "seconds": round(seconds, 1),
        "null_elbo": findings.null_elbo,
        "has_knee": findings.dimension.has_knee,
        "model_dim": model.model_dim,
        "weighted_by": findings.weighted_by,
        **rivals,
        "blocks": None if blocks is None else json.loads(blocks.to_json(orient="index")),
        "provenance": {
            "seed": model.settings.seed,
            **provenance.code(manifest.config),
            "data_hash": data.hash,
            "device": ", ".join(sorted(runner.found.devices)),
            "overrides": manifest.overrides,
            "config": manifest.config,
        },
    }
    better = summary["beats_majority"]
    if majority is None:
        tested = predictions["test"]
        scored = Scored.predicted(tested, labels, data.test.names, data.test.groups, "test rows")
        scored = scored.within(data.test.batches)
        better = beats_chance(scored, score_intervals(scored))
    return summary | {"warnings": _warnings(summary, model, bool(better))}


def beats_majority(accuracy: float, majority: float, rows: int) -> bool:
    """A one-sided binomial test of the accuracy against the majority rate."""
    return bool(bdtrc(round(accuracy * rows) - 1, rows, majority) < _SIGNIFICANCE)


def describe(model: Ensemble, summary: dict[str, Any], folder: Path) -> str:
    test, val, (low, high) = summary["test"], summary["val"], summary["neighborhood"]
    counts = " + ".join(str(stage["members"]) for stage in summary["stages"])
    first, *_, last = names = OUTCOMES[summary["task"]].printed
    lines = {
        "Best dimension": method_of(model.settings).dimension_sentence(model.main),
        neighborhood_name(model).capitalize(): f"{low} to {high}",
        "Members' dimension": f"{model.model_dim} (the weighted mean of those that predict)",
        "Effective members": f"{summary['effective_members']:.1f} (trained: {counts})",
    }
    if summary["signal_found"] is not None:
        lines["Signal found"] = "yes" if summary["signal_found"] else "no"
    if val:
        both = ", ".join(f"{score_name(name)} {_figure(val[name])}" for name in (first, last))
        lines["Validation"] = f"{both} on {val['rows']} rows"
    lines |= {f"Test {score_name(name)}": _figure(test[name]) for name in names}
    lines[f"Test {score_name(first)}"] += f" on {test['rows']} rows"
    if majority := summary["majority_rate"]:
        lines[f"Test {score_name(first)}"] += f" (majority rate {majority:.3f})"
    for key, title in _RIVALS.items() if summary["stages"][-1]["members"] > 1 else ():
        own = summary[key]["test"]
        lines[title] = "test " + ", ".join(f"{score_name(n)} {_figure(own[n])}" for n in names)
    lines["Files"] = f"{folder} (summary.json, members.csv, report.html, model/)"
    table = [f"{label:<19}{value}" for label, value in lines.items()]
    table += [f"\n{card.text()}" for card in block_cards(model)]
    return "\n".join(["", *table, *(f"Warning: {warning}" for warning in summary["warnings"])])


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}" if abs(value) > 0.01 else f"{value:.3g}"


def _held_out_scores(model: Ensemble) -> dict[str, float | None] | None:
    if (held_out := model.held_out) is None:
        return None
    scores = model.outcome.summary(held_out.predictive, held_out.labels, held_out.batches)
    majority = model.outcome.majority_rate(held_out.labels)
    return scores if majority is None else scores | {"majority_rate": majority}


def _scores(model: Ensemble, rows: Dataset, predictive: Floats) -> dict[str, Any]:
    scores = model.outcome.summary(predictive, rows.labels, rows.batches)
    return {**scores, "rows": len(rows), **model.outcome.calibration(predictive, rows.labels)}


def _rivals(model: Ensemble) -> dict[str, pd.DataFrame]:
    """List the members of the two weightings of the last stage that any other should beat.

    The best member has the highest ELBO or, if held-out rows set the weights, the most weight.
    """
    members = model.findings.members
    last = members[(members["stage"] == members["stage"].max()) & ~members["diverged"]]
    ranked = last.sort_values(
        "elbo" if model.held_out is None else "weight", ascending=False, kind="stable"
    )
    best = ranked.groupby("blocks").head(1) if "blocks" in ranked else ranked.head(1)
    return {"best_member": best, "equal_mean": last.iloc[:: math.ceil(len(last) / _MOST_AVERAGED)]}


def _engine(runner: FolderRunner) -> str | None:
    """Name the engine that trained most members of the last stage."""
    stage = runner.used[-1].member.stage
    return statistics.mode(r.engine for r in runner.used if r.member.stage == stage)


def _stage(members: pd.DataFrame) -> dict[str, Any]:
    lead = leaders(members)
    return {
        "stage": int(members.stage.iloc[0]),
        "members": len(members),
        "elbo_gap": lead and lead.gap,
        "elbo_gap_se": lead and lead.error,
        "leaders_told_apart": lead and lead.told_apart,
    }


def _warnings(summary: dict[str, Any], model: Ensemble, better: bool) -> list[str]:
    warnings = []
    if not better:
        score = score_name(model.outcome.printed[0])
        rival = "the majority rate" if summary["majority_rate"] else "chance"
        warnings.append(f"The test {score} is no better than {rival}, allowing for sampling noise.")
        if model.held_out is None:
            warnings[-1] += " Try method=guided, which learns its projections from the labels."
    if model.settings.weighting.stacks_on_validation:
        warnings.append("The validation rows set the weights, so their scores are optimistic.")
    if count := len(summary["missing"]):
        warnings.append(f"This result is partial. Members without a result: {count}.")
    return warnings + caveats(model)
