"""The result of reading a file."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rpvbnn.io.options import SAMPLES_IN_ROWS


@dataclass(frozen=True, eq=False)
class Table:
    """Samples and their features, whatever the file's format and orientation.

    Attributes:
        features: (samples, features), indexed by sample id. Columns are floats with NaN for
            missing values, or categories.
        labels: Integers or texts on the same index; missing for unlabelled rows that were kept.
        groups: Patient ids on the same index.
        notes: Sentences on all that was inferred or changed.
        orientation: How the file was laid out.
        unlabelled_rows: How many samples had no label, whether kept or left out.
        named: Whether the file named its features. If not, they are called x1, x2, ...
        dialect: The tool that wrote the file, if it is one that the reader knows.
        batches: Cohorts, sites or runs on the same index.
        events: For survival, 1 or 0 on the same index; `labels` are then the times.
        task: What kind of outcome the labels are. Beyond classes, they are floats.
        left_out: The names of all rows and columns that were not read, by the reason.
    """

    features: pd.DataFrame
    labels: pd.Series | None = None
    groups: pd.Series | None = None
    notes: tuple[str, ...] = ()
    orientation: str = SAMPLES_IN_ROWS
    unlabelled_rows: int = 0
    named: bool = True
    dialect: str | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)
    batches: pd.Series | None = None
    events: pd.Series | None = None
    task: str = "classification"

    def summary(self) -> dict[str, Any]:
        """The table's shape, classes and notes, ready for JSON."""
        classes = self.labels if self.task == "classification" else None
        counts = {} if classes is None else classes.value_counts().sort_index().to_dict()
        return {
            "n_samples": self.features.shape[0],
            "n_features": self.features.shape[1],
            "label": None if self.labels is None else str(self.labels.name),
            "classes": {str(name): int(count) for name, count in counts.items()},
            "n_groups": None if self.groups is None else int(self.groups.nunique()),
            "orientation": self.orientation,
            "missing_cells": int(self.features.isna().to_numpy().sum()),
            "unlabelled_rows": self.unlabelled_rows,
            "text_features": self.features.select_dtypes(exclude="number").columns.tolist(),
            "notes": list(self.notes),
            "dialect": self.dialect,
            "left_out": self.left_out,
            "task": self.task,
            "n_batches": None if self.batches is None else int(self.batches.nunique()),
            "n_events": None if self.events is None else int(self.events.sum()),
        }
