"""From the `data` config, as a plain mapping, to a data module and its rows."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray

from rpvbnn import parts
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.modules import (
    READ_OPTIONS,
    TABLES,
    ImageData,
    RowsDataModule,
    SimulationData,
    TableData,
)
from rpvbnn.data.splits import TEST_SIZE, Source, Splits
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions
from rpvbnn.likelihoods import TASKS
from rpvbnn.likelihoods.survival import records
from rpvbnn.nn.noise import seeded

_MODULES: dict[str, type[RowsDataModule]] = {
    **{f"simulate{number}": SimulationData for number in range(1, 5)},
    **dict.fromkeys(("mnist", "fashion_mnist"), ImageData),
    **dict.fromkeys(TABLES, TableData),
}
_KEYS = {
    SimulationData: ("seed", "embedding", "shuffle", "test_size"),
    ImageData: ("root", "download"),
    TableData: ("path", *READ_OPTIONS, "test_size"),
}
# What the chosen file of the `data` group leaves in the config beside a `_target_`.
_LEFT_OVER = {
    "seed": 0,
    "embedding": "rotated",
    "shuffle": True,
    "download": True,
    **asdict(ReadOptions()),
}
_HOOKS = (
    "train_dataloader",
    "val_dataloader",
    "test_dataloader",
    "on_before_batch_transfer",
    "on_after_batch_transfer",
)


def load_data(config: Mapping[str, Any], seed: int, **needs: Any) -> Splits:
    """`seed` draws the split. The image sets keep their standard one.

    `needs` are what a fit's settings ask of a table: `isolate` and `covariates` of `TableData`.
    """
    if parts.TARGET in config:
        return _own_data(config, seed, needs)
    name, options = config.get("name"), {k: v for k, v in config.items() if k != "name"}
    if name not in _MODULES:
        raise InputError(f"data.name must be one of {', '.join(_MODULES)}; got {name!r}.")
    known = (*_KEYS[_MODULES[name]], "val_size")
    for key in options.keys() - set(known):
        raise InputError(f"data={name} has no key {key!r}; it takes {', '.join(known)}.")
    options |= needs if _MODULES[name] is TableData else {}
    return _MODULES[name](name=name, split_seed=seed, **options).splits  # type: ignore[call-arg]


def _own_data(config: Mapping[str, Any], seed: int, needs: Mapping[str, Any]) -> Splits:
    target, spec = parts.locate("data", config[parts.TARGET]), dict(config)
    takes, ours = (
        parts.open_parameters(target),
        isinstance(target, type) and issubclass(target, RowsDataModule),
    )
    if spec.get("name") in _MODULES and not (ours and issubclass(target, _MODULES[spec["name"]])):  # type: ignore[arg-type]
        del spec["name"]
    sizes = {
        key: spec.pop(key, None)
        for key in ("test_size", "val_size")
        if key not in takes or spec.get(key) is None
    }
    task = (
        spec.get("task") if ours or "task" in takes else spec.pop("task", None)
    ) or "classification"
    if task not in TASKS:
        raise InputError(f"data.task must be one of {', '.join(TASKS)}; got {task!r}.")
    spec = {
        key: value
        for key, value in spec.items()
        if key in takes or not (value in (None, []) or _LEFT_OVER.get(key, ...) == value)
    }
    with seeded(seed):
        module = parts.build("data", spec, split_seed=seed, **(needs if ours else {}))
        if not isinstance(module, pl.LightningDataModule):
            raise InputError(
                f"data: {parts.name_of(target)} is not a pytorch_lightning.LightningDataModule."
            )
        if ours and all(
            getattr(type(module), hook) is getattr(RowsDataModule, hook) for hook in _HOOKS
        ):
            return module.splits  # type: ignore[attr-defined]
        with parts.blaming(f"data: {type(module).__name__} cannot be read"):
            source = _through_loaders(module, task)
    if source.test is not None and sizes.get("test_size") not in (None, TEST_SIZE):
        raise InputError(
            f"{type(module).__name__} has test rows of its own. Leave data.test_size unset."
        )
    return Splits.of(source, sizes.get("test_size") or TEST_SIZE, sizes.get("val_size"), seed)


def _through_loaders(module: pl.LightningDataModule, task: str) -> Source:
    """One pass over each loader that it defines."""

    def rows(kind: str) -> Dataset | None:
        hook = f"{kind}_dataloader"
        if getattr(type(module), hook) is getattr(
            pl.LightningDataModule, hook
        ) and hook not in vars(module):
            return None
        if kind != "val":
            module.setup("fit" if kind == "train" else kind)
        loader = getattr(module, hook)()
        if getattr(loader, "drop_last", False):
            warnings.warn(
                f"{hook} drops its last batch, so those rows are never used.", stacklevel=2
            )
        batches = [
            module.on_after_batch_transfer(module.on_before_batch_transfer(batch, 0), 0)
            for batch in (() if loader is None else loader)
        ]
        if any(not isinstance(batch, list | tuple) or len(batch) != 2 for batch in batches):
            raise InputError(f"data: the batches of {hook} must be pairs of (x, y).")
        if not batches:
            return None
        x = torch.cat([torch.as_tensor(x).flatten(1) for x, _ in batches])
        y = np.concatenate([np.asarray(y).reshape(len(y), -1) for _, y in batches])
        features = (x if x.dtype == torch.float64 else x.float()).numpy()
        return Dataset(features, _labels(y, task, hook), task=task)

    module.prepare_data()
    train, validation, test = rows("train"), rows("val"), rows("test")
    if train is None:
        raise InputError(f"data: {type(module).__name__} gives no training rows.")
    return Source(train, test, validation, (f"The rows of {type(module).__name__}'s loaders.",))


def _labels(y: NDArray[Any], task: str, hook: str) -> NDArray[Any]:
    if y.shape[1] != 1 + (task == "survival"):
        wanted = "the event and then the time" if task == "survival" else "one label"
        raise InputError(f"data: for {task}, a row of y in {hook} must be {wanted}.")
    if task == "survival":
        return records(*y.T)
    if task == "classification" and y.dtype.kind == "f" and (y % 1).any():
        raise InputError(
            f"data: the labels of {hook} have decimals, so they are no classes. "
            "For numbers, add +data.task=regression."
        )
    return y[:, 0].astype(np.float64) if task == "regression" else y[:, 0]
