"""From the `data` config, as a plain mapping, to training and test rows."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.data import images
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.labelled import to_dataset
from rpvbnn.data.simulations import simulate
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions, read_table

_SIMULATIONS = ("simulate1", "simulate2", "simulate3", "simulate4")
_IMAGE_SETS = ("mnist", "fashion_mnist")
_FEATURE_SELECTION_SETS = "https://jundongl.github.io/scikit-feature/datasets.html"
_WHERE_TO_GET = {
    "file": "Check data.path.",
    "gli_85": f"Download GLI_85.mat from {_FEATURE_SELECTION_SETS}, and set data.path to it.",
    "smk_187": f"Download SMK_CAN_187.mat from {_FEATURE_SELECTION_SETS}, and set data.path to it.",
    "adni": "Apply for access at https://adni.loni.usc.edu, export a table with a row for each "
    "subject, and set data.path and data.label.",
}
_READ_OPTIONS = tuple(field.name for field in fields(ReadOptions))
_TEST_SIZE = 0.3
_CELLS_HASHED_AT_ONCE = 1 << 22


class AbsentDataError(InputError):
    """The data set is not on this machine."""


@dataclass(frozen=True, eq=False)
class Data:
    train: Dataset
    test: Dataset
    notes: tuple[str, ...]  # on how it was read
    hash: str  # of all rows
    train_hash: str


def load_data(config: Mapping[str, Any], seed: int) -> Data:
    """`seed` draws the split. The image sets keep their standard one."""
    name, options = config.get("name"), {k: v for k, v in config.items() if k != "name"}
    if name in _IMAGE_SETS:
        _check_keys(name, options, "root", "download")
        train, test = _images(name, options)
        return _hashed(train, test, ("The standard training and test images.",))
    test_size = options.pop("test_size", _TEST_SIZE)
    if not isinstance(test_size, Real) or not 0 < float(test_size) < 1:
        raise InputError(f"data.test_size must lie between 0 and 1; got {test_size!r}.")
    recipe = None
    if name in _SIMULATIONS:
        _check_keys(name, options, "seed", "embedding", "shuffle")
        options = {"seed": 0, "embedding": "rotated", "shuffle": True, **options}
        rows, notes = _simulation(name, options)
        recipe = json.dumps([name, options], sort_keys=True)
    elif name in _WHERE_TO_GET:
        _check_keys(name, options, "path", *_READ_OPTIONS)
        rows, notes = _table(name, options)
    else:
        known = ", ".join([*_SIMULATIONS, *_IMAGE_SETS, *_WHERE_TO_GET])
        raise InputError(f"data.name must be one of {known}; got {name!r}.")
    train, test = rows.split(float(test_size), seed % 2**32)
    split = f"{len(test)} of {len(rows)} rows were set aside for testing, stratified by class."
    return _hashed(train, test, (*notes, split), recipe)


def _check_keys(name: str, options: Mapping[str, Any], *known: str) -> None:
    for key in options.keys() - set(known):
        raise InputError(f"data={name} has no key {key!r}; it takes {', '.join(known)}.")


def _simulation(name: str, options: Mapping[str, Any]) -> tuple[Dataset, tuple[str, ...]]:
    if type(options["seed"]) is not int or options["seed"] < 0:
        raise InputError(f"data.seed must be an integer of at least 0; got {options['seed']!r}.")
    if not isinstance(options["shuffle"], bool):
        raise InputError(f"data.shuffle must be true or false; got {options['shuffle']!r}.")
    return simulate(name, **options), (f"Simulated rows, drawn with data.seed={options['seed']}.",)


def _images(name: str, options: Mapping[str, Any]) -> tuple[Dataset, Dataset]:
    root = Path(str(options.get("root") or "data")).expanduser()
    try:
        return images.load_images(name, root, download=options.get("download", True))
    except InputError as error:
        if images.find_files(name, root):
            raise
        raise AbsentDataError(str(error)) from error


def _table(name: str, options: dict[str, Any]) -> tuple[Dataset, tuple[str, ...]]:
    given = options.pop("path", None)
    if given is None:
        raise InputError(f"data={name} needs data.path, the table to read.")
    path = Path(str(given)).expanduser()
    if not path.exists():
        raise AbsentDataError(f"There is no file {path}. {_WHERE_TO_GET[name]}")
    try:
        table = read_table(path, ReadOptions(**options), need_labels=True)
        rows = to_dataset(table)
    except InputError as error:
        raise InputError(_with_config_keys(str(error))) from error
    return rows, tuple(map(_with_config_keys, table.notes))


def _with_config_keys(message: str) -> str:
    """The reader names the flags of `rpvbnn fit`; here they are `data.*` keys."""
    for option in _READ_OPTIONS:
        message = re.sub(rf"--{option.replace('_', '-')}(?![\w-])", f"data.{option}", message)
    return message


def _hashed(
    train: Dataset, test: Dataset, notes: tuple[str, ...], recipe: str | None = None
) -> Data:
    train_hash, test_hash = _hash(train, recipe), _hash(test, recipe)
    both = hashlib.sha256((train_hash + test_hash).encode()).hexdigest()
    return Data(train, test, notes, both, train_hash)


def _hash(rows: Dataset, recipe: str | None) -> str:
    """A simulation's last bits vary with the processor, so its recipe stands for its values."""
    table = rows.features
    groups = None if rows.groups is None else rows.groups.tolist()
    described = [recipe, table.shape, rows.labels.tolist(), groups]
    if isinstance(table, pd.DataFrame):
        described += [list(table.columns), table.select_dtypes(exclude="number").to_dict("list")]
        table = table.select_dtypes("number").to_numpy()
    digest = hashlib.sha256(json.dumps(described, default=str).encode())
    if recipe is None:
        for block in np.array_split(table, 1 + table.size // _CELLS_HASHED_AT_ONCE):
            digest.update(block.tobytes())
    return digest.hexdigest()
