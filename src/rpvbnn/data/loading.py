"""Loads the data set that the `data` config names."""

from collections.abc import Mapping
from typing import Any

from rpvbnn import parts
from rpvbnn.data.builtin import (
    GROUP_DEFAULTS,
    READ_OPTIONS,
    TABLES,
    DataSource,
    Images,
    LabelledFile,
    Simulation,
    with_copies_grouped,
)
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.splits import TEST_SIZE, Splits
from rpvbnn.errors import InputError
from rpvbnn.outcomes import OUTCOMES

_HOOKS = (
    "train_dataloader",
    "val_dataloader",
    "test_dataloader",
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)
_SETS: dict[str, type[DataSource]] = {
    **{f"simulate{number}": Simulation for number in range(1, 5)},
    **dict.fromkeys(("mnist", "fashion_mnist"), Images),
    **dict.fromkeys(TABLES, LabelledFile),
}
_KEYS = {
    Simulation: ("seed", "embedding", "shuffle", "intrinsic_dim", "noise", "test_size"),
    Images: ("root", "download"),
    LabelledFile: ("path", "blocks", *READ_OPTIONS, "test_size"),
}


def load_data(config: Mapping[str, Any], seed: int, **needs: Any) -> Splits:
    """Load the data set that the `data` config names, and split it with `seed`.

    `needs` are what a fit's settings ask of a table: `isolate` and `covariates` of `TableData`.
    """
    if parts.TARGET in config:
        return _load_custom_data(config, seed, needs)
    options = dict(config)
    name = options.pop("name", None)
    if name not in _SETS:
        raise InputError(f"data.name must be one of {', '.join(_SETS)}; got {name!r}.")
    known = (*_KEYS[_SETS[name]], "val_size")
    for key in options.keys() - set(known):
        raise InputError(f"data={name} has no key {key!r}; it takes {', '.join(known)}.")
    options |= needs if _SETS[name] is LabelledFile else {}
    return _SETS[name](name=name, split_seed=seed, **options).splits  # type: ignore[call-arg]


def _load_custom_data(config: Mapping[str, Any], seed: int, needs: Mapping[str, Any]) -> Splits:
    """Build the user's LightningDataModule, which `data._target_` names, and take its rows."""
    # These import Lightning, which takes seconds.
    from rpvbnn.data.modules import RowsDataModule
    from rpvbnn.data.own_module import all_seeded, read_module

    target = parts.locate("data", config[parts.TARGET])
    spec = dict(config)
    takes = parts.open_parameters(target)
    ours = isinstance(target, type) and issubclass(target, RowsDataModule)
    if spec.get("name") in _SETS and not (ours and issubclass(target, _SETS[spec["name"]])):  # type: ignore[arg-type]
        del spec["name"]
    sizes = {
        key: spec.pop(key, None)
        for key in ("test_size", "val_size")
        if key not in takes or spec.get(key) is None
    }
    task = (spec.get("task") if ours or "task" in takes else spec.pop("task", None)) or Dataset.task
    if task not in OUTCOMES:
        raise InputError(f"data.task must be one of {', '.join(OUTCOMES)}; got {task!r}.")
    spec = {
        key: value
        for key, value in spec.items()
        if key in takes or not (value in (None, []) or GROUP_DEFAULTS.get(key, ...) == value)
    }

    def build() -> Any:
        return parts.build("data", spec, split_seed=seed, **(needs if ours else {}))

    if ours and all(getattr(target, hook) is getattr(RowsDataModule, hook) for hook in _HOOKS):
        with all_seeded(seed):
            return build().splits
    source = read_module(build, task, seed, needs.get("isolate", True))
    if source.test is None or sizes.get("val_size"):
        source = with_copies_grouped(source, needs.get("isolate", True))
    if source.test is not None and sizes.get("test_size") not in (None, TEST_SIZE):
        raise InputError(f"{target.__name__} has test rows of its own. Leave data.test_size unset.")
    return Splits.of(source, sizes.get("test_size") or TEST_SIZE, sizes.get("val_size"), seed)
