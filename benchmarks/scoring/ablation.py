"""method=guided with one part taken away at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from unittest import mock

from benchmarks.scoring.trials import Record, Trials, each_split
from rpvbnn.data.splits import Splits
from rpvbnn.methods import method_of
from rpvbnn.methods.guided import constants
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.pipeline.fit import fit_ensemble, fit_in_memory, prepare
from rpvbnn.projections.families import LEARNT
from rpvbnn.projections.principal import WeightedPCA
from rpvbnn.settings import Settings
from rpvbnn.training.runner import MemoryRunner

_REFITS = {
    "ELBO weights": {"weighting.name": "elbo", "averaging.refit": False},
    "Equal weights": {"weighting.name": "equal", "averaging.refit": False},
    "The table as given alone": {"preprocess.views": ["raw"]},
    "No clipping": {"preprocess.clip": None},
    "Full KL": {"trainer.kl_weight": 1},
}


def ablate(trials: Trials, overrides: Sequence[str], splits: int) -> dict[str, list[Record]]:
    """Each variant's scores on each split."""
    records = [_split(trials, *split[1:]) for split in each_split("guided", overrides, splits)]
    return {name: [r["variants"][name] for r in records] for name in records[0]["variants"]}


def _split(trials: Trials, data: Splits, settings: Settings) -> Record:
    def compute(_: object) -> Record:
        test = data.test
        scores = {
            name: model.outcome.summary(model.predict(test.features).predictive, test.labels)
            for name, model in _variants(data, settings)
        }
        return {"variants": scores}

    inputs = {"contender": "ablation", "data": data.hash, "settings": settings.to_dict()}
    return trials.remember(inputs, compute)


def _variants(data: Splits, settings: Settings) -> Iterator[tuple[str, Ensemble]]:
    problem = prepare(data.train, settings)
    runner = MemoryRunner(problem)  # it trains a member once, so variants share theirs
    members = method_of(settings).search(problem)
    whole = fit_ensemble(problem, members, runner)
    yield "The whole method", whole
    for family in settings.projection.families:
        others = [member for member in members if member.family != family]
        yield f"No `{family}` family", fit_ensemble(problem, others, runner)
    unscaled = tuple(replace(component, scale=1.0) for component in whole.components)
    yield "No temperature", replace(whole, components=unscaled)
    unrefitted = prepare(data.train, settings.override({"averaging.refit": False}))
    yield "No second stage", fit_ensemble(unrefitted, members, runner)
    for name, changes in _REFITS.items():
        yield name, fit_in_memory(prepare(data.train, settings.override(changes)))
    with mock.patch.object(constants, "HOPELESS", math.inf):
        model = fit_ensemble(problem, members, runner)
    yield "No candidate dropped", model
    undamped = {
        name: replace(family, learn=replace(family.learn, damped=False))
        for name, family in LEARNT.items()
        if isinstance(family.learn, WeightedPCA)
    }
    with mock.patch.dict(LEARNT, undamped):
        model = fit_in_memory(prepare(data.train, settings))
    yield "No damping", model
