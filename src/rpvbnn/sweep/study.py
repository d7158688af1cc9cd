"""Compares a folder's groups: `index.csv` has a row for each, and `study.csv` for each setting."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rpvbnn.atomic import write_file
from rpvbnn.report.study_page import judged_by, setting_name, study_report
from rpvbnn.settings import flatten
from rpvbnn.sweep.folder.manifest import Manifest, read_groups
from rpvbnn.sweep.folder.outputs import headline, read_summary, scores_by_part

# Groups that differ only in these repeat one setting.
SEED_KEYS = ("seed", "data.seed")
# The first of these that a task has names the best setting. Test rows have no say.
_LOSSES = ("log_loss", "rmse")


def validation_loss(summary: Mapping[str, Any]) -> float:
    return next(summary["val"][name] for name in _LOSSES if name in summary["val"])


def write_study(root: Path, shown: Path, failed: Collection[str] = ()) -> str:
    """Returns the lines that end the run. A group that could not be averaged has no figures."""
    groups = read_groups(root)
    summaries = {name: None if name in failed else read_summary(root / name) for name in groups}
    swept = pd.DataFrame(_swept(groups), dtype=object)
    heads = [headline(s) if s else {"complete": False} for s in summaries.values()]
    scores = pd.DataFrame(
        [scores_by_part(summary or {}) for summary in summaries.values()], dtype=float
    )
    first = pd.DataFrame(
        [{"folder": name, **head} for name, head in zip(groups, heads, strict=True)], dtype=object
    )
    index = pd.concat([first, swept, scores], axis=1)
    keys = [key for key in swept if key not in SEED_KEYS]
    # A search may propose a setting twice, and that is no further seed.
    runs = index.assign(_data=[*map(_data_of, groups.values())])
    runs = runs.drop_duplicates(list(swept)) if len(swept.columns) else runs
    criteria = [f"val.{name}" for name in _LOSSES if f"val.{name}" in scores]
    study = _over_seeds(runs, keys, list(scores), criteria)
    write_file(root / "index.csv", index.to_csv(index=False))
    write_file(root / "study.csv", study.to_csv(index=False))
    write_file(root / "study.html", study_report(root.name, index, study, keys, criteria))
    lines = [
        f"\nAll groups: {shown / 'index.csv'}",
        f"Settings over seeds: {shown / 'study.csv'}, study.html",
    ]
    for _, row in study[study.best].iterrows() if keys else ():
        title, loss = judged_by(row, criteria)
        lines.append(f"Best by validation {title} ({loss}): {setting_name(row, keys)}")
    if len(study) > 1 and not criteria:
        lines.append("Naming the best setting takes validation rows: data.val_size=0.2.")
    return "\n".join(lines)


def _swept(groups: Mapping[str, Manifest]) -> list[dict[str, str]]:
    """The first release kept no record of these, so there they are where the configs differ."""
    if any(manifest.swept for manifest in groups.values()):
        return [manifest.swept for manifest in groups.values()]
    table = pd.DataFrame([flatten(manifest.config) for manifest in groups.values()]).astype(str)
    return table.loc[:, table.nunique() > 1].to_dict("records") or [{} for _ in groups]


def _data_of(manifest: Manifest) -> str:
    """From the config, as any swept key may have chosen the data: an experiment, say."""
    return json.dumps(manifest.config["data"] | {"seed": None}, sort_keys=True)


def _over_seeds(
    index: pd.DataFrame, keys: list[str], scores: list[str], criteria: list[str]
) -> pd.DataFrame:
    figures = index.reindex(columns=["best_dim", *scores]).astype(float)
    settings = [index[key].fillna("") for key in keys] or [pd.Series(0, index.index)]
    study = figures.groupby(settings, sort=False).agg(["mean", "std"])
    study.columns = [f"{name}.{'sd' if kind == 'std' else kind}" for name, kind in study.columns]
    complete = index["complete"].astype(bool).groupby(settings, sort=False)
    study.insert(0, "seeds", complete.sum())
    study = study.reset_index(drop=not keys)
    # A mean over fewer seeds is not comparable, and nor is a score on other data.
    loss = study[[f"{name}.mean" for name in criteria]].min(axis=1)  # a task has only one
    loss = loss.where(complete.all().to_numpy())
    data = index["_data"].groupby(settings, sort=False).first().to_numpy()
    ranks = loss.groupby(data).rank(method="first")
    study.insert(len(keys) + 1, "best", ranks == 1)
    return study
