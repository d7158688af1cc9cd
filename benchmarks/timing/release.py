"""The main commands and a warm fit, as ratios to the latest release, which is unpacked from git."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.timing.commands import ROOT, run
from benchmarks.timing.guided import warm_seconds
from benchmarks.timing.markdown import figure, section
from benchmarks.timing.options import Options

RELEASE = "dc074db"
_PROGRAM = (sys.executable, "-m", "rpvbnn")
# By the name of what was timed, the seconds of the release and of the present code.
Pairs = dict[str, tuple[float, float]]


def report(options: Options) -> str:
    rounds = options.size(5, 1)
    table = options.data and options.data / "wide" / "Prostate-GE.mat"
    note = (
        f"Seconds on the CPU. Commands are timed from start to exit, as the median of {rounds} "
        "turns after one that fills the caches."
    )
    with _unpacked() as release:
        pairs = _warm(release, options)
        if table and table.exists():
            pairs |= _commands(release, table, rounds)
        else:
            note += (
                " `fit` and `predict` are left out, as they need wide/Prostate-GE.mat in --data."
            )
        pairs["The README's sweep"] = _sweep(release, options.size(100, 3), rounds)
        note += _same_sweep(_out(release, release) / "sweep", _out(release, ROOT) / "sweep")
    rows = [[name, *map(figure, (old, new, new / old))] for name, (old, new) in pairs.items()]
    return section("Beside the latest release", note, ["", "The release", "Now", "Ratio"], rows)


@contextmanager
def _unpacked() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        archive = Path(name, "release.tar")
        subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, checkout := Path(name, "release"))
        yield checkout


def _out(release: Path, source: Path) -> Path:
    """The folder for what the checkout `source` writes."""
    (folder := release.parent / ("new" if source == ROOT else "old")).mkdir(exist_ok=True)
    return folder


def _in_turns(once: Callable[[Path], float], release: Path, rounds: int) -> tuple[float, float]:
    """Taking turns spreads a drift in the machine's speed over both checkouts."""
    turns = [[once(source) for source in (release, ROOT)] for _ in range(1 + rounds)]
    old, new = map(median, zip(*turns[1:], strict=True))
    return old, new


def _warm(release: Path, options: Options) -> Pairs:
    turns = [
        [warm_seconds(options, ["fit", "predict"], source) for source in (release, ROOT)]
        for _ in range(options.size(3, 1))
    ]
    old, new = (pd.DataFrame(own).median() for own in zip(*turns, strict=True))
    size = f"100 × {new['features']:,.0f}"
    names = {
        "fit": f"A warm guided fit on {size} counts, {new['views']:.0f} views",
        "predict": f"`predict_proba` on {new['new_rows']:,.0f} such rows",
    }
    return {name: (old[key], new[key]) for key, name in names.items()}


def _commands(release: Path, table: Path, rounds: int) -> Pairs:
    def fit(source: Path) -> float:
        arguments = [table, "--out", _out(release, source) / "model", "--overwrite"]
        return run(*_PROGRAM, "fit", *arguments, "--accelerator", "cpu", source=source)

    def predict(source: Path) -> float:
        out = _out(release, source)
        arguments = [out / "model", table, "--out", out / "predictions.csv"]
        return run(*_PROGRAM, "predict", *arguments, "--accelerator", "cpu", source=source)

    return {
        f"`rpvbnn {once.__name__}` on {table.stem}": _in_turns(once, release, rounds)
        for once in (fit, predict)
    }


def _sweep(release: Path, stop: int, rounds: int) -> tuple[float, float]:
    def once(source: Path) -> float:
        shutil.rmtree(folder := _out(release, source) / "sweep", ignore_errors=True)
        arguments = [f"projection.dim=range(1,{stop})", "trainer.accelerator=cpu"]
        arguments.append(f"hydra.sweep.dir='{folder}'")
        return run(sys.executable, source / "train.py", "-m", *arguments, source=source)

    return _in_turns(once, release, rounds)


def _same_sweep(old: Path, new: Path) -> str:
    """Show that the sweep did the same work, and whether it warned of members still rising."""
    before, now = (pd.read_csv(folder / "members.csv").elbo for folder in (old, new))
    warnings = json.loads((new / "summary.json").read_bytes())["warnings"]
    return (
        f" The sweep's largest difference from the release's {len(before)} ELBOs is "
        f"{(before - now).abs().max():.2g} nats. Its warnings: {' '.join(warnings) or 'none.'}"
    )
