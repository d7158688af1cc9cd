"""`rpvbnn average`: the callback's work on its own, for one folder or several merged."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rpvbnn.errors import InputError
from rpvbnn.sweep.folder.manifest import Manifest, read_groups, read_manifest
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.hydra.search import sweep_on
from rpvbnn.sweep.overrides import REFIT_WIDTH, WEIGHING_KEYS, changed_groups
from rpvbnn.sweep.workspace import check_group
from rpvbnn.training.checks import announce


def average_folders(
    folders: list[Path], out: Path | None, overrides: list[str], allow_missing: bool
) -> None:
    """One folder is averaged in place, unless `out` is given. Several go to `out` or a new folder.

    `overrides` may change the averaging, the logger, the launcher, and where things are.
    """
    recorded = read_groups(folders[0]) if len(folders) == 1 else {"": _merged(folders)}
    in_place = len(folders) == 1 and (out is None or out.resolve() == folders[0].resolve())
    if not in_place and out is not None and out.resolve() in [f.resolve() for f in folders]:
        raise InputError(f"{out} is one of the folders to merge. Give --out a new folder.")
    with changed_groups(recorded, overrides, weighing=True) as (groups, config):
        root = folders[0] if in_place else out or Path(config.hydra.sweep.dir)
        config.hydra.sweep.dir = str(root)
        with sweep_on(root, groups, config, allow_missing) as sweep:
            notes = []
            for manifest in groups.values():
                prepared = sweep.workspace.prepare(manifest.config, manifest.data_hash)
                notes += check_group(*prepared, manifest.members)
            announce(notes)
            with sweep.opened(new=not in_place):
                for folder in [] if in_place else folders:
                    for name in groups:
                        Store(root / name).adopt(Store(folder / name))
                sweep.average()
                sweep.compare()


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
            why = "".join(f"; {change}" for change in first.differences(other, WEIGHING_KEYS))
            raise InputError(
                f"{folder} has other training rows than {folders[0]}{why}. "
                "ELBOs can only be compared on the same rows."
            )
        ignored = ["data", "projection.families", "averaging"]
        if "held_out" not in (m.config["weighting"]["name"] for m in (first, other)):
            ignored.append("weighting")
        widths = [change for change in first.differences(other) if change.startswith(REFIT_WIDTH)]
        if changes := first.differences(other, ignored) + widths:
            raise InputError(
                f"{folder} was trained otherwise than {folders[0]}: {'; '.join(changes)}. "
                "Average them separately."
            )
    config = copy.deepcopy(first.config)
    families = (family for m in manifests for family in m.config["projection"]["families"])
    config["projection"]["families"] = list(dict.fromkeys(families))
    members = sorted({m for manifest in manifests for m in manifest.members}, key=lambda m: m.order)
    single = first.single and len(members) == 1
    return replace(first, config=config, members=members, single=single, inherited=False)
