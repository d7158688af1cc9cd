"""The data sets that the `data` config names, read and split without importing Lightning.

`modules.py` makes a LightningDataModule of each, and describes their arguments.
"""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rpvbnn.data.copies import Search, describe_copies, find_copies
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.images import load_images
from rpvbnn.data.simulations import simulate
from rpvbnn.data.splits import TEST_SIZE, Source, Splits
from rpvbnn.errors import AbsentDataError, InputError
from rpvbnn.io import ReadOptions, read_table
from rpvbnn.io.sources import open_files

READ_OPTIONS = tuple(field.name for field in fields(ReadOptions))
_FEATURE_SELECTION_SETS = "https://jundongl.github.io/scikit-feature/datasets.html"
TABLES = {
    "file": "Check data.path.",
    "gli_85": f"Download GLI_85.mat from {_FEATURE_SELECTION_SETS}, and set data.path to it.",
    "smk_187": f"Download SMK_CAN_187.mat from {_FEATURE_SELECTION_SETS}, and set data.path to it.",
    "adni": "Apply for access at https://adni.loni.usc.edu, export a table with a row for each "
    "subject, and set data.path and data.label.",
}
# Defaults that the `data` group leaves in the config, and that a `_target_` need not take.
GROUP_DEFAULTS = {
    "seed": 0,
    "embedding": "rotated",
    "intrinsic_dim": 10,
    "noise": 0.001,
    "shuffle": True,
    "download": True,
    **asdict(ReadOptions()),
}


class DataSource(ABC):
    """Rows that are read into memory, and split when they are first needed."""

    def __init__(
        self,
        *,
        test_size: float = TEST_SIZE,
        val_size: float | None = None,
        split_seed: int = 0,
        batch_size: int | None = None,
        scaling: Any = "standard",
    ) -> None:
        super().__init__()
        self.test_size = test_size
        self.val_size = val_size
        self.split_seed = split_seed
        self.batch_size = batch_size
        self.scaling = scaling

    @abstractmethod
    def read(self) -> Source:
        """Read the rows, without splitting or scaling them."""

    @cached_property
    def splits(self) -> Splits:
        """The training, validation and test rows, unscaled, as a sweep takes them."""
        return Splits.of(self.read(), self.test_size, self.val_size, self.split_seed)


class Simulation(DataSource):
    """One of the paper's four simulations."""

    def __init__(
        self,
        name: str = "simulate4",
        seed: int = 0,
        embedding: str = "rotated",
        shuffle: bool = True,
        intrinsic_dim: int | None = None,
        noise: float | None = None,
        **split: Any,
    ) -> None:
        super().__init__(**split)
        if type(seed) is not int or seed < 0:
            raise InputError(f"data.seed must be an integer of at least 0; got {seed!r}.")
        if not isinstance(shuffle, bool):
            raise InputError(f"data.shuffle must be true or false; got {shuffle!r}.")
        self.name = name
        self.seed = seed
        self._options: dict[str, Any] = {"seed": seed, "embedding": embedding, "shuffle": shuffle}
        # Sweep folders store a hash of these options, which the defaults must not change.
        ball = {"intrinsic_dim": intrinsic_dim, "noise": noise}
        self._options |= {k: v for k, v in ball.items() if v not in (None, GROUP_DEFAULTS[k])}

    def read(self) -> Source:
        notes = (f"Simulated rows, drawn with data.seed={self.seed}.",)
        recipe = json.dumps([self.name, self._options], sort_keys=True)
        return Source(simulate(self.name, **self._options), notes=notes, recipe=recipe)


class Images(DataSource):
    """MNIST or Fashion-MNIST."""

    def __init__(
        self,
        name: str = "mnist",
        root: str | os.PathLike[str] = "data",
        download: bool = True,
        **split: Any,
    ) -> None:
        super().__init__(**{"scaling": "center", **split})
        self.name = name
        self.root = Path(root or "data").expanduser()
        self.download = download

    def read(self) -> Source:
        train, test = load_images(self.name, self.root, download=self.download)
        return Source(train, test, notes=("The standard training and test images.",))


class LabelledFile(DataSource):
    """A labelled table in one file, or in a file for each block."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        name: str = "file",
        *,
        blocks: Mapping[str, str | os.PathLike[str]] | None = None,
        isolate: Search = True,
        covariates: Sequence[str] = (),
        **options: Any,
    ) -> None:
        self._reading = {key: options.pop(key) for key in READ_OPTIONS if key in options}
        super().__init__(**options)
        if blocks and (path is not None or not isinstance(blocks, Mapping)):
            raise InputError("Give either data.path, or a +data.blocks.NAME=FILE for each block.")
        if path is None and not blocks:
            raise InputError(f"data={name} needs data.path, the table to read.")
        self.name = name
        # Sorted, as the order of a config's keys does not tell one sweep from another.
        files = sorted((str(b), str(file)) for b, file in (blocks or {"": str(path)}).items())
        self.files = {block: Path(file).expanduser() for block, file in files}
        self.isolate = isolate
        self.covariates = covariates

    def read(self) -> Source:
        for block, path in self.files.items():
            if not path.exists():
                cure = f"Check data.blocks.{block}." if block else TABLES.get(self.name, "")
                raise AbsentDataError(f"There is no file {path}. {cure}")
        try:
            sources, options = open_files(self.files.get("", self.files), self._reading)
            table = read_table(
                sources, options, need_labels=True, covariates=self.covariates, mark_limits=True
            )
            rows = Dataset.of(table)
        except InputError as error:
            raise InputError(_with_config_keys(str(error))) from error
        notes = tuple(map(_with_config_keys, table.notes))
        return with_copies_grouped(Source(rows, notes=notes), self.isolate)


def with_copies_grouped(source: Source, isolate: Search) -> Source:
    """Make a group of each set of copies, so that no split divides it."""
    rows = source.rows
    found = find_copies(rows, isolate) if isolate and rows.groups is None else None
    if found is None:
        return source
    warnings = (*source.warnings, describe_copies(found, rows.names))
    return replace(source, rows=replace(rows, groups=found), warnings=warnings)


def _with_config_keys(message: str) -> str:
    """Replace the flags of `rpvbnn fit` in a reader's message by the matching `data.*` keys."""
    for option in READ_OPTIONS:
        message = re.sub(rf"--{option.replace('_', '-')}(?![\w-])", f"data.{option}", message)
    return message.replace("--covariates", "preprocess.covariates")
