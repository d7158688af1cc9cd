"""Whether verdicts, q-values, sets and intervals keep their error rates in each design."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.scoring.designs import DESIGNS, FEATURES, PLANTED, TASKS, simulate
from benchmarks.scoring.trials import Record, Trials, coverage
from benchmarks.timing.markdown import section
from rpvbnn.model.tables import effects_table
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings

_SEEDS_A_SPLIT = 4
_HEADER = ["Signal in noise", "Signal found", "FDR, noise", "FDR, planted", "Planted found"]


def validity(trials: Trials, data: Path, splits: int) -> str:
    seeds = range(_SEEDS_A_SPLIT * splits)
    return "\n\n".join(_tabulate(trials, m, seeds) for m in trials.methods)


def one_study(method: str, design: str, task: str, seed: int, signal: bool, _: Path) -> Record:
    train, new = simulate(design, task, seed, signal=signal)
    covariates = list(train.features.columns[FEATURES:])
    settings = method_settings(method, {"seed": seed, "preprocess.covariates": covariates})
    model = fit_in_memory(prepare(train, settings))
    called = np.flatnonzero(effects_table(model)["q_value"][:FEATURES] < 0.05)
    true = (called < PLANTED).sum() * signal
    # Only a cohort that the fit has not seen needs aligning.
    rows = model.rows(new.features, new.batches if design == "Three cohorts" else None)
    return {
        "signal": model.findings.signal_found,
        "false_discoveries": float((len(called) - true) / max(len(called), 1)),
        "true_discoveries": float(true / PLANTED),
        **coverage(model.predict(rows), new.labels, 0.1),
    }


def _tabulate(trials: Trials, method: str, seeds: Sequence[int]) -> str:
    records = []
    for seed, design, task, signal in product(seeds, DESIGNS, TASKS, (False, True)):
        inputs = {"method": method, "design": design, "task": task, "seed": seed, "signal": signal}
        records.append(trials.remember(inputs, partial(one_study, *inputs.values())))
    subsets = {
        design: [r for r in records if r["inputs"]["design"] == design] for design in DESIGNS
    }
    subsets |= {
        task.capitalize(): [r for r in records if r["inputs"]["task"] == task] for task in TASKS
    }
    subsets["**All**"] = records
    subsets |= {
        f"{design}, {task}": [r for r in subsets[design] if r["inputs"]["task"] == task]
        for design, task in product(DESIGNS, TASKS)
    }
    rows = [[name, *_figures(own)] for name, own in subsets.items()]
    note = (
        f"Percent, over {len(seeds)} studies of noise and as many with a signal, for each design "
        "and outcome. A set's size is in classes, and an interval's width in the outcome's units."
    )
    header = ["Studies", *_HEADER, "Coverage, noise", "Coverage, planted", "Set size", "Width"]
    return section(f"Error rates of {method}", note, header, rows)


def _figures(records: Sequence[Record]) -> list[str]:
    def mean(key: str, signal: bool, factor: float = 100, digits: int = 1) -> str:
        values = [r[key] for r in records if r["inputs"]["signal"] == signal and key in r]
        return f"{factor * np.mean(values):.{digits}f}" if values else ""

    return [
        *(mean(key, signal) for key in ("signal", "false_discoveries") for signal in (False, True)),
        mean("true_discoveries", True),
        *(mean("coverage", signal) for signal in (False, True)),
        *(mean(key, True, 1, 2) for key in ("set_size", "interval_width")),
    ]
