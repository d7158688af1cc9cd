"""Runs the paper's experiments from conf/experiment/, at one of three sizes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.scoring import sets, studies
from benchmarks.scoring.trials import Record, Trials
from rpvbnn.data.loading import load_data
from rpvbnn.errors import AbsentDataError
from rpvbnn.sweep.config import compose_config

SIMULATED = ("simulate1", "simulate2", "simulate3", "simulate4")
BIOLOGICAL = ("adni", "gli_85", "smk_187")
IMAGES = tuple(sets.IMAGES)
PUBLISHED_REGION = "paper, in the published region"


@dataclass(frozen=True)
class Size:
    """What to change from the experiment configs, for tables and for the image sets."""

    splits: int = 10
    tables: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    guided_images: tuple[str, ...] = ()
    studies: tuple[str, ...] = ()


PAPER = Size()
TWO_CORES = Size(
    images=(
        "averaging.min_dim=100",
        "averaging.search_members=4",
        "averaging.refit_members=2",
        "averaging.refit_hidden=32",
        "elbo.max_samples=16",
    ),
    studies=("averaging.refit_members=16",),
)
QUICK = Size(
    splits=1,
    tables=("trainer.max_epochs=200", "trainer.max_steps=300", "elbo.max_samples=16"),
    images=(
        "trainer.max_epochs=2",
        "averaging.search_members=4",
        "averaging.refit_members=2",
        "elbo.max_samples=4",
    ),
    guided_images=("trainer.max_epochs=2", "averaging.refit_members=2"),
    studies=(
        "trainer.max_epochs=20",
        "elbo.max_samples=4",
        "averaging.refit_members=2",
        "seed=0,1",
    ),
)


@dataclass(frozen=True)
class Experiment:
    about: dict[str, Any]  # the config's `experiment`: title, region, published
    shape: tuple[int, int, int] | None = None  # rows, features, classes
    records: dict[str, list[Record]] = field(default_factory=dict)
    reason: str = ""  # why it was not run


def run_experiment(
    name: str, trials: Trials, data: Path, size: Size, adni_label: str | None = None
) -> Experiment:
    config = compose_config(overrides := [f"experiment={name}"])
    if name in IMAGES:
        overrides += sets.image_folder(data)
    elif name in BIOLOGICAL:
        overrides.append(sets.path_override("data.path", data / Path(config["data"]["path"]).name))
    if name == "adni" and adni_label is not None:
        overrides.append(f"data.label='{adni_label}'")
    try:
        rows = load_data(compose_config(overrides)["data"], seed=0)
    except AbsentDataError as error:
        return Experiment(config["experiment"], reason=str(error))
    shape = (
        len(rows.train) + len(rows.test),
        rows.train.features.shape[1],
        len(set(rows.train.labels)),
    )
    if name in IMAGES:
        plans = {"vbnn": [*overrides, *size.images]}
        plans["guided"] = [*sets.images(data, name, "guided"), *size.guided_images]
    else:
        plans = dict.fromkeys(("lasso", "forest", "boosting"), overrides)
        plans |= {method: [*overrides, *size.tables] for method in ("vbnn", "paper", "guided")}
        plans["guided"] += ["preprocess.screen=null"]  # it selects within its own folds
    splits = 1 if name in IMAGES else size.splits
    records = {contender: trials.run(contender, plan, splits) for contender, plan in plans.items()}
    if name in IMAGES:
        for row, overlays in (
            ("paper", "protocol"),
            (PUBLISHED_REGION, "protocol,published_region"),
        ):
            study = [f"experiment=[{name},{overlays}]", *overrides[1:], *size.images]
            records[row] = [studies.best_width(trials.folder, study)]
        records["guided"] = records.pop("guided")
    return Experiment(config["experiment"], shape, records)


def run_first_columns(trials: Trials, size: Size) -> dict[tuple[str, bool], list[Record]]:
    """By simulation, and by whether its columns are shuffled."""
    return {
        (name, shuffle): trials.run(
            "paper",
            ["experiment=first_columns", f"data={name}", f"data.shuffle={shuffle}", *size.tables],
            min(size.splits, 2),
        )
        for name in SIMULATED[:2]
        for shuffle in (False, True)
    }
