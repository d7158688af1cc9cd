"""Describes the samples of a fit or a validation, as a paper's first table does."""

import platform
from dataclasses import dataclass

import numpy as np
import torch

from rpvbnn.arrays import Array, Ints, Labels, Matrix, dense, row_chunks
from rpvbnn.data.inputs import Inputs
from rpvbnn.outcomes.base import Outcome
from rpvbnn.outcomes.scores import format_quartiles
from rpvbnn.version import __version__

_LEVELS_SHOWN = 12


@dataclass(frozen=True)
class Training:
    """What the reports say of a fit's rows, which the model does not keep."""

    rows: int
    groups: int  # of independent rows
    batches: int
    outcomes: str  # their counts or their range, in a phrase
    missing_cells: int  # without those of absent blocks
    incomplete_rows: int  # which have such a cell
    limit_cells: int  # beyond an assay's limits
    class_weights: bool
    software: str
    method: str  # its own sentences for the Methods, since a saved model is used without its code
    table: dict[str, str]  # as `characteristics` gives it


def software() -> str:
    libraries = f"PyTorch {torch.__version__}, NumPy {np.__version__}"
    return f"rpvbnn {__version__} (Python {platform.python_version()}, {libraries})"


def missing_cells(inputs: Inputs, x: Matrix) -> Ints:
    """Count each encoded row's missing values. An absent block or an unused column has none."""
    firsts = np.r_[True, np.diff(inputs.schema.sources) > 0] & ~inputs.unused
    counts = []
    for chunk in row_chunks(x):
        gaps = np.isnan(dense(x[chunk])) & firsts
        if inputs.blocks:  # the last column is that of the covariates, which have no block
            gaps &= np.c_[inputs.present(x[chunk]), np.ones(len(gaps), bool)][:, inputs.block_of]
        counts.append(gaps.sum(1))
    return np.concatenate(counts)


def characteristics(
    outcome: Outcome, inputs: Inputs, x: Matrix, labels: Labels, groups: Array | None
) -> dict[str, str]:
    """Describe encoded rows by their number, outcomes, covariates, blocks and missing values."""

    def count(rows: Array) -> str:
        return f"{np.count_nonzero(rows):,} ({np.count_nonzero(rows) / len(labels):.0%})"

    found = {"Samples": f"{len(labels):,}"}
    if groups is not None and (subjects := len(np.unique(groups))) < len(labels):
        found["Subjects"] = f"{subjects:,}"
    found |= outcome.tally(labels)
    schema = inputs.schema
    for name in inputs.covariates:
        values = dense(x[:, schema.sources == schema.names.index(name)])
        gaps = np.isnan(values[:, 0])
        if levels := schema.levels.get(name):
            shown = zip(levels[:_LEVELS_SHOWN], values.T, strict=False)
            found |= {f"{name}: {level}": count(own == 1) for level, own in shown}
        else:
            found[f"{name}, median (quartiles)"] = format_quartiles(values[~gaps, 0])
        if gaps.any():
            found[f"{name}: missing"] = count(gaps)
    if inputs.blocks:
        present = zip(inputs.blocks, inputs.present(x).T, strict=True)
        found |= {f"With the block {block}": count(has) for block, has in present}
    return found | {"With a missing value": count(missing_cells(inputs, x))}
