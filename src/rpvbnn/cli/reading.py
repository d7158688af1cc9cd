"""Reads the table that a command is to fit on, and says how it was read."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rpvbnn.cli.files import opened
from rpvbnn.imports import uncollected
from rpvbnn.io import ReadOptions, Table, read_table

if TYPE_CHECKING:
    from rpvbnn.data.dataset import Dataset


def read_labelled(args: argparse.Namespace) -> tuple[Table, "Dataset", str, dict[str, Any]]:
    """Read the files to fit on.

    Returns their table, its rows, a sentence describing them, and the flags that `predict` needs.
    """
    covariates = args.covariates or ()
    sources, options = opened(args)
    table = read_table(sources, options, need_labels=True, covariates=covariates, mark_limits=True)
    with uncollected():  # this is slow to import, so a bad file is reported first
        from rpvbnn.data.dataset import Dataset

    data = Dataset.of(table)
    summary = table.summary()
    features = f"{summary['n_features']:,} feature{'s' * (summary['n_features'] > 1)}"
    counts = {name: summary[f"n_{name}"] for name in ("groups", "batches")}
    units = [f"{count:,} {name}" for name, count in counts.items() if count is not None]
    within = f" in {' and '.join(units)}," if len(units) > 1 else "".join(f" in {u}" for u in units)
    description = (
        f"Read {len(data):,} samples{within} and {features}. "
        f"{data.kind.label_heading} {summary['label']!r}: {data.kind.describe(data.labels)}."
    )
    if blocks := summary["blocks"]:
        sizes = (
            f"{name} ({one['n_features']:,} features, {one['n_samples']:,} samples)"
            for name, one in blocks.items()
        )
        description += f" Blocks: {', '.join(sizes)}."
    if missing := summary["missing_cells"]:
        description += f" Missing cells, imputed: {missing:,}."
    if table.limit_cells:
        description += f" Cells beyond a limit: {table.limit_cells:,}."
    remembered = {**_remembered(options), "event_value": options.event_value}
    if table.blocks:
        remembered["blocks"] = {b: _remembered(sources[b].options(options)) for b in table.blocks}
    return table, data, description, remembered


def _remembered(options: ReadOptions) -> dict[str, Any]:
    return {"missing": list(options.missing), "dialect": options.dialect, "matrix": options.matrix}


def with_notes(text: str, notes: Sequence[str]) -> str:
    return "\n".join([text, *(f"- {note}" for note in notes)])
