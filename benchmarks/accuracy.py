"""Scores our methods against their peers, and prints the tables of docs/accuracy.md."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.scoring import sets
from benchmarks.scoring.ablation import ablate
from benchmarks.scoring.blocks import blocks
from benchmarks.scoring.evidence import dimensions, evidence_ablation, verdicts
from benchmarks.scoring.measured import cohorts, raw_assays, regression, shifted_assays, survival
from benchmarks.scoring.panels import panel, panel_auto, panel_cohorts
from benchmarks.scoring.safeguards import flags, rare_class, replicates
from benchmarks.scoring.trials import Record, Trials, accuracy_and_loss, mean, percent, span
from benchmarks.scoring.uncertainty import uncertainty
from benchmarks.scoring.validity import validity
from benchmarks.timing.markdown import section
from rpvbnn.errors import AbsentDataError
from rpvbnn.evaluation.contenders import title_of
from rpvbnn.outcomes.classes.outcome import Classes

CONTENDERS = ("guided", "evidence", "ridge", "lasso", "forest", "boosting")
_BOTH = "Test accuracy in percent / log-loss"
_TRUE_FEATURES = {"x1", "x2", "x3", "x4"}


def wide(trials: Trials, data: Path, splits: int) -> str:
    table = {name: _all(trials, sets.wide(data, name), splits) for name in sets.WIDE}
    table["**Mean**"] = [
        [r for row in table.values() for r in row[c]] for c in range(len(_names(trials)))
    ]
    rows = [
        [
            name,
            *map(accuracy_and_loss, row),
            f"{100 * mean(row[0], 'coverage'):.1f}",
            _set_size(row[0]),
        ]
        for name, row in table.items()
    ]
    note = f"{_BOTH}, and the 90% prediction sets of the first column. Means of {splits} splits."
    return section("Wide tables", note, ["Data", *_names(trials), "Coverage", "Set size"], rows)


def planted(trials: Trials, data: Path, splits: int) -> str:
    named = {
        **sets.SIMULATIONS,
        **{name: sets.planted(trials.folder, name) for name in sets.PLANTED},
    }
    rows = []
    for name, overrides in named.items():
        row = _all(trials, overrides, splits)
        ranked = sum(set(record["top_features"][:4]) == _TRUE_FEATURES for record in row[0])
        first = f"{ranked} of {splits}" if name in ("Simulate I", "Simulate II") else ""
        signals = sum(record["signal_found"] for record in row[0])
        dims = span(record["best_dim"] for record in row[0])
        rows.append([name, *map(accuracy_and_loss, row), dims, f"{signals} of {splits}", first])
    header = ["Data", *_names(trials), "Best dimension", "Signal found", "True four first"]
    return section("Planted rules", f"{_BOTH}. Means of {splits} splits.", header, rows)


def madelon(trials: Trials, data: Path, splits: int) -> str:
    row = ["madelon", *map(accuracy_and_loss, _all(trials, sets.wide(data, "madelon"), splits))]
    return section(
        "madelon", f"{_BOTH}. Means of {splits} splits.", ["Data", *_names(trials)], [row]
    )


def images(trials: Trials, data: Path, splits: int) -> str:
    rows = []
    for method in trials.methods:
        for name, title in sets.IMAGES.items():
            (record,) = records = trials.run(method, sets.images(data, name, method), 1)
            scores = percent(records, "accuracy"), f"{record['log_loss']:.3f}"
            rows.append([title, method, *scores, str(record["best_dim"])])
    note = "`experiment=METHOD_images`, one fit, on the standard test images."
    return section("Images", note, ["Data", "Method", "Accuracy", "Log-loss", "d*"], rows)


def ablation(trials: Trials, data: Path, splits: int) -> str:
    some, few = min(splits, 3), min(splits, 2)
    columns = {"Nine wide tables": [ablate(trials, sets.wide(data, n), some) for n in sets.WIDE]}
    columns["Simulate IV, axes"] = [ablate(trials, sets.SIMULATIONS["Simulate IV, axes"], few)]
    for name in list(sets.PLANTED)[1:]:
        columns[name] = [ablate(trials, sets.planted(trials.folder, name), few)]
    rows = [
        [
            variant,
            *(
                accuracy_and_loss([r for s in column for r in s[variant]])
                for column in columns.values()
            ),
        ]
        for variant in columns["Nine wide tables"][0]
    ]
    note = f"{_BOTH}. Means of {some} splits of each wide table, and of {few} of the others."
    return section("Ablation", note, ["Variant", *columns], rows)


PARTS: dict[str, Callable[[Trials, Path, int], str]] = {
    part.__name__: part
    for part in (
        *(
            raw_assays,
            cohorts,
            shifted_assays,
            wide,
            planted,
            madelon,
            images,
            regression,
            survival,
        ),
        *(flags, panel, panel_cohorts, panel_auto, rare_class, replicates, validity, ablation),
        *(verdicts, dimensions, evidence_ablation, uncertainty, blocks),
    )
}


def _all(trials: Trials, overrides: Sequence[str], splits: int) -> list[list[Record]]:
    return [trials.run(name, overrides, splits) for name in trials.chosen(CONTENDERS)]


def _names(trials: Trials) -> list[str]:
    return [title_of(name, Classes) for name in trials.chosen(CONTENDERS)]


def _set_size(records: Sequence[Record]) -> str:
    return f"{mean(records, 'set_size'):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds wide/, MNIST/, ...")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--trials", type=Path, default=Path("outputs/trials"), help="kept results")
    parser.add_argument("--no-peers", action="store_true", help="score the guided method alone")
    parser.add_argument("--only", nargs="+", default=[], help="score these contenders alone")
    args = parser.parse_args()
    trials = Trials(args.trials, args.only + ["guided"] * args.no_peers)
    if not trials.methods:
        parser.error("the tables describe a method, so add guided or evidence to --only")
    for name in args.parts:
        try:
            text = PARTS[name](trials, args.data, args.splits)
        except AbsentDataError as error:
            text = f"### {name}\n\nNot run. {error}"
        print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
