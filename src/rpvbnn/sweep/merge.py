"""`rpvbnn average`: the callback's work on its own, for one folder or several merged."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext
from omegaconf import DictConfig

from rpvbnn.errors import InputError
from rpvbnn.sweep import preparation
from rpvbnn.sweep.config import PATH_KEYS, composed, explained, to_plain, to_settings
from rpvbnn.sweep.dispatch import Dispatcher
from rpvbnn.sweep.manifest import PLACE_KEYS, Manifest, read_manifest
from rpvbnn.sweep.store import Store
from rpvbnn.sweep.sweep import Sweep
from rpvbnn.sweep.tracking import check_logger

# A member is the same whatever these are.
_WEIGHING_KEYS = ("averaging", "weighting.name")


def average_folders(
    folders: list[Path], out: Path | None, overrides: list[str], allow_missing: bool
) -> None:
    """One folder is averaged in place, unless `out` is given. Several go to `out` or a new folder.

    `overrides` may change the averaging, the logger, the launcher, and where things are.
    """
    groups = _groups(folders[0]) if len(folders) == 1 else {"": _merged(folders)}
    in_place = len(folders) == 1 and (out is None or out.resolve() == folders[0].resolve())
    if not in_place and out is not None and out.resolve() in [f.resolve() for f in folders]:
        raise InputError(f"{out} is one of the folders to merge. Give --out a new folder.")
    with explained():
        changes = {
            override.key_or_group: (override.input_line or "", override.value())
            for override in OverridesParser.create().parse_overrides(overrides)
        }
    for_hydra = [line for key, (line, _) in changes.items() if _is_for_hydra(key)]
    place = next(iter(groups.values())).config["trainer"]["accelerator"]
    place = changes.get("trainer.accelerator", ("", place))[1]
    for_hydra.append(f"trainer.accelerator={place}")
    values = {key: value for key, (_, value) in changes.items()}
    try:
        with composed(for_hydra) as config:
            groups = {name: _changed(old, values, config) for name, old in groups.items()}
            for manifest in groups.values():
                preparation.prepare(manifest.config, manifest.data_hash)
            root = folders[0] if in_place else out or Path(config.hydra.sweep.dir)
            config.hydra.sweep.dir = str(root)
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config))
            dispatcher = Dispatcher(context, config, [])
            sweep = Sweep(root, groups, dispatcher, allow_missing=allow_missing)
            with sweep.opened(new=not in_place):
                for folder in [] if in_place else folders:
                    for name in groups:
                        Store(root / name).adopt(Store(folder / name))
                sweep.average()
    finally:
        preparation.forget()


def _groups(folder: Path) -> dict[str, Manifest]:
    content = read_manifest(folder)
    if isinstance(content, Manifest):
        return {"": content}
    return {name: _one_group(folder / name) for name in content}


def _one_group(folder: Path) -> Manifest:
    content = read_manifest(folder)
    if not isinstance(content, Manifest):
        raise InputError(
            f"{folder} holds several groups. Name the ones to merge, such as {folder / content[0]}."
        )
    return content


def _merged(folders: Sequence[Path]) -> Manifest:
    """With the first folder's config and test rows, and the members of all."""
    first, *others = manifests = [_one_group(folder) for folder in folders]
    for folder, other in zip(folders[1:], others, strict=True):
        if other.train_hash != first.train_hash:
            why = "".join(f"; {change}" for change in first.differences(other, _WEIGHING_KEYS))
            raise InputError(
                f"{folder} has other training rows than {folders[0]}{why}. "
                "ELBOs can only be compared on the same rows."
            )
        ignored = ["data", "projection.families", "averaging"]
        if "held_out" not in (m.config["weighting"]["name"] for m in (first, other)):
            ignored.append("weighting")
        if changes := first.differences(other, ignored):
            raise InputError(
                f"{folder} was trained otherwise than {folders[0]}: {'; '.join(changes)}. "
                "Average them separately."
            )
    config = copy.deepcopy(first.config)
    families = (family for m in manifests for family in m.config["projection"]["families"])
    config["projection"]["families"] = list(dict.fromkeys(families))
    members = sorted({m for manifest in manifests for m in manifest.members}, key=lambda m: m.order)
    return replace(first, config=config, members=members, lone=first.lone and len(members) == 1)


def _is_for_hydra(key: str) -> bool:
    return key.startswith("hydra") or key in ("shards", "logger")


def _changed(manifest: Manifest, changes: Mapping[str, object], fresh: DictConfig) -> Manifest:
    config = copy.deepcopy(manifest.config)
    if "logger" in changes:
        config["logger"] = to_plain(fresh)["logger"]
    for key, value in changes.items():
        if _is_for_hydra(key):
            continue
        key = "weighting.name" if key == "weighting" else key
        section, _, name = key.partition(".")
        allowed = {key, section} & {*_WEIGHING_KEYS, *PLACE_KEYS, "logger"}
        if (
            not allowed
            or not name
            or (section in ("data", "logger") and name not in config[section])
        ):
            raise InputError(
                f"{key} cannot be changed after training. `rpvbnn average` takes averaging.*, "
                "weighting, logger, hydra/launcher, shards, trainer.accelerator and data paths."
            )
        absolute = key in PATH_KEYS and value is not None
        config[section][name] = str(Path(str(value)).expanduser().absolute()) if absolute else value
    check_logger(config["logger"])
    if len({to_settings(c).weighting.name == "held_out" for c in (config, manifest.config)}) > 1:
        raise InputError(
            "Held-out weights need members on folds, so a sweep cannot change to or from them. "
            "Run a new sweep."
        )
    return replace(manifest, config=config)
