"""The table of the samples, by outcome and batch."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rpvbnn.arrays import numbered
from rpvbnn.data.dataset import Dataset
from rpvbnn.display.page import Card, Grid
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.samples import characteristics

TRAINING = "Training"
_BATCHES_SHOWN = 8


def sample_table(model: Ensemble, sets: Mapping[str, Dataset | None]) -> Card:
    """Describe each of these sets of rows and its batches, after the training rows."""
    columns: dict[str, dict[str, str]] = {}
    if model.training is not None:
        columns[TRAINING] = model.training.table
    for title, data in sets.items():
        if data is not None and (title not in columns or data.batches is not None):
            found = _columns(model, title, data)
            columns |= found | {title: columns.get(title, found[title])}
    table = pd.DataFrame(columns)
    if "Subjects" in table.index:
        subjects = table.loc["Subjects"].fillna(table.loc["Samples"])
        table = pd.concat([table[:1], subjects.to_frame().T, table[1:].drop("Subjects")])
    rows = [[str(name), *cells] for name, cells in table.fillna("0").iterrows()]
    sentence = "Counts with their shares of the column, unless the line says otherwise."
    sentence += " Copies of a sample count as one subject." * ("copies" in model.findings.notes)
    grid = Grid(["", *columns], rows)
    return Card("Table of the samples", sentence, grid=grid, wide=len(columns) > 2)


def _columns(model: Ensemble, title: str, data: Dataset) -> dict[str, dict[str, str]]:
    x = model.rows(data.features).x
    groups = None if data.groups is None else numbered(data.groups)
    if title == TRAINING and model.held_out is not None:  # which knows the copies too
        groups = model.held_out.groups if len(model.held_out.groups) == len(data) else groups
    parts = {title: np.arange(len(data))}
    batches = pd.Series(data.batches, dtype=str)
    if batches.nunique() > 1:
        shown = batches.isin(batches.value_counts().index[:_BATCHES_SHOWN])
        for name, rows in batches[shown].groupby(batches).groups.items():
            parts[f"{title}: {name}"] = rows.to_numpy()
        parts |= {} if shown.all() else {f"{title}: other batches": np.flatnonzero(~shown)}
    return {
        name: characteristics(
            model.outcome,
            model.needed[0],
            x if name == title else x[rows],
            data.labels[rows],
            None if groups is None else groups[rows],
        )
        for name, rows in parts.items()
    }
