"""Studies with several assays: as blocks and pasted, with a block of noise, and with one absent."""

import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd

from benchmarks.scoring import assays
from benchmarks.scoring.trials import ALPHA, Record, Trials, accuracy_and_loss, coverage, mean
from benchmarks.timing.markdown import section
from rpvbnn.arrays import Floats
from rpvbnn.data.dataset import Dataset
from rpvbnn.errors import AbsentDataError
from rpvbnn.evaluation.contenders import baseline_problem
from rpvbnn.outcomes.base import Choices
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings
from rpvbnn.settings import Settings

Assays = Mapping[str, Floats]
_NOISE_COLUMNS = 5000
_ABSENT_SHARE = 0.3


def _with_noise(found: Assays, rng: np.random.Generator) -> Assays:
    rows = len(next(iter(found.values())))
    return {**found, "noise": rng.normal(size=(rows, _NOISE_COLUMNS))}


def _with_last_absent(found: Assays, rng: np.random.Generator) -> Assays:
    *_, last = found
    absent = rng.random((len(found[last]), 1)) < _ABSENT_SHARE
    return {**found, last: np.where(absent, np.nan, found[last])}


_VARIANTS: dict[str, Callable[[Assays, np.random.Generator], Assays]] = {
    "Blocks": lambda found, rng: found,
    "Pasted": lambda found, rng: {"": np.hstack([*found.values()])},
    "With noise": _with_noise,
    "Last absent from 30%": _with_last_absent,
    "Last left out": lambda found, rng: dict([*found.items()][:-1]),
}


def blocks(trials: Trials, data: Path, splits: int) -> str:
    if not (paths := sorted((data / "blocks").glob("*.npz"))):
        raise AbsentDataError(f"{data / 'blocks'} holds no NPZ file.")
    seeds = range(min(splits, 4))
    methods = trials.methods
    tables = [tabulate(trials, paths, method, seeds) for method in methods]
    if trials.chosen(["diablo"]) and _has_mixomics():
        tables.append(_tabulate_diablo(trials, paths, seeds))
    return "\n\n".join(tables)


def tabulate(
    trials: Trials,
    paths: Sequence[Path],
    method: str,
    seeds: Sequence[int],
    variants: Sequence[str] = tuple(_VARIANTS),
) -> str:
    def run(path: Path, variant: str, seed: int) -> Record:
        inputs = {"study": path.stem, "variant": variant, "method": method, "seed": seed}
        return trials.remember(inputs, partial(_trial, path, variant, method, seed))

    def time_ratio(path: Path) -> float:
        """The fits of a split follow each other, so that the machine's speed drifts little."""
        fits = ["Blocks", "Pasted", *_read(path)[0]]
        seconds = np.sum([[run(path, fit, seed)["seconds"] for fit in fits] for seed in seeds], 0)
        return seconds[0] / seconds[1:].sum()

    _trial(paths[0], "Blocks", method, 0, Path())  # the first fit of a process loads the kernels
    ratios = [time_ratio(path) for path in paths]
    table = {p.stem: {v: [run(p, v, seed) for seed in seeds] for v in variants} for p in paths}
    table["**Mean**"] = {v: [r for row in table.values() for r in row[v]] for v in variants}
    rows = []
    for (name, row), ratio in zip(table.items(), [*ratios, np.mean(ratios)], strict=True):
        lacking = row.get("Last absent from 30%", [])
        covered = f"{100 * mean(lacking, 'coverage'):.1f}" if lacking else ""
        rows.append([name, *map(accuracy_and_loss, row.values()), covered, f"{ratio:.2f}"])
    note = (
        f"Test accuracy in percent / log-loss, as means of {len(seeds)} splits. Coverage is of the "
        "90% sets, on the rows that lack the last block. Time is CPU time, as a share "
        "of that of the blocks' separate fits and the pasted one."
    )
    return section(f"Blocks, by {method}", note, ["Study", *variants, "Coverage", "Time"], rows)


def _read(path: Path) -> tuple[Assays, Dataset]:
    """Return a study's blocks, and its labels and groups beside the rows' numbers."""
    with np.load(path) as file:
        names = [name for name in file if name.startswith("block_")]
        found = {name.removeprefix("block_"): file[name].astype(np.float64) for name in names}
        return found, Dataset(np.arange(len(file["y"]))[:, None], file["y"], file.get("groups"))


def _trial(path: Path, variant: str, method: str, seed: int, _: Path) -> Record:
    """A variant is one of `_VARIANTS`, or the name of a block to fit alone."""
    found, study = _read(path)
    rng = np.random.default_rng(seed)
    found = _VARIANTS[variant](found, rng) if variant in _VARIANTS else {"": found[variant]}
    x = np.hstack([*found.values()])
    ends = np.cumsum([values.shape[1] for values in found.values()])
    columns = dict(zip(found, np.split(np.arange(x.shape[1]), ends[:-1]), strict=True))
    named = None if "" in found else {name: own.tolist() for name, own in columns.items()}
    train, test = (
        replace(part, features=x[np.asarray(part.features)[:, 0]], blocks=named)
        for part in assays.split(study, seed)
    )
    start = process_time()
    model = fit_in_memory(prepare(train, method_settings(method, {"seed": seed})))
    seconds = process_time() - start
    prediction = model.predict(test.features)
    record: Record = model.outcome.summary(prediction.predictive, test.labels)
    *_others, last = columns.values()
    if (lacking := np.isnan(np.asarray(test.features)[:, last]).all(1)).any():
        record |= coverage(prediction.take(lacking), test.labels[lacking], ALPHA)
    return record | {"seconds": seconds}


def _has_mixomics() -> bool:
    command = ["Rscript", "-e", "find.package('mixOmics')"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def _tabulate_diablo(trials: Trials, paths: Sequence[Path], seeds: Sequence[int]) -> str:
    def score(path: Path) -> float:
        inputs = {"study": path.stem, "method": "diablo"}
        runs = (trials.remember(inputs | {"seed": s}, partial(_diablo, path, s)) for s in seeds)
        return 100 * mean(list(runs), "accuracy")

    scores = {path.stem: score(path) for path in paths}
    scores["**Mean**"] = float(np.mean([*scores.values()]))
    rows = [[name, f"{value:.1f}"] for name, value in scores.items()]
    return section("Blocks, by DIABLO", "Test accuracy in percent.", ["Study", "DIABLO"], rows)


def _diablo(path: Path, seed: int, _: Path) -> Record:
    """Give R each block as the baselines get it: logged if skewed, scaled, and gaps at the mean."""
    found, study = _read(path)
    train, test = assays.split(study, seed)
    fitting, tested = (np.asarray(part.features)[:, 0] for part in (train, test))
    folds = np.r_[train.folds(3, seed), np.full(len(test), -1)]
    rows = pd.DataFrame({"label": np.r_[train.labels, test.labels], "fold": folds})
    with TemporaryDirectory() as folder:
        rows.to_csv(f"{folder}/rows.csv", index=False)
        for name, x in found.items():
            table = baseline_problem(
                replace(train, features=x[fitting]), Settings(), Choices()
            ).table()
            scaled = pd.DataFrame(table.apply(x[np.r_[fitting, tested]])).add_prefix(name)
            scaled.to_csv(f"{folder}/block_{name}.csv", index=False)
        command = ["Rscript", str(Path(__file__).with_name("diablo.R")), folder]
        return {"accuracy": float(subprocess.check_output(command))}
