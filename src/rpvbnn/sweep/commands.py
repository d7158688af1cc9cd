"""`rpvbnn average` and `rpvbnn rerun`, which work from what a sweep's folder has recorded."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from rpvbnn.devices import usable_gpus
from rpvbnn.errors import InputError
from rpvbnn.methods import method_of
from rpvbnn.settings import WeightingSettings, flatten, merged
from rpvbnn.sweep import provenance
from rpvbnn.sweep.config import (
    absolute,
    composed,
    explained,
    is_path,
    sweep_folder,
    to_plain,
    to_settings,
)
from rpvbnn.sweep.driver import Driver
from rpvbnn.sweep.folder.manifest import (
    Manifest,
    is_for_averaging,
    is_location,
    read_manifest,
    read_runs,
)
from rpvbnn.sweep.folder.outputs import read_summary, scores_by_part
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.launching import Dispatcher
from rpvbnn.sweep.placement import runs_elsewhere
from rpvbnn.sweep.process import importing_from_working_folder

# No member depends on a key for averaging, except on this one.
_REFIT_WIDTH = "averaging.refit_hidden"


def average_folders(
    folders: list[Path], out: Path | None, overrides: list[str], allow_missing: bool
) -> None:
    """Average one folder again, in place unless `out` is given, or merge several into a new one."""
    recorded = read_runs(folders[0]) if len(folders) == 1 else {"": _merge(folders)}
    out_is_input = out is not None and out.resolve() in [folder.resolve() for folder in folders]
    if out_is_input and len(folders) > 1:
        raise InputError(f"{out} is one of the folders to merge. Give --out a new folder.")
    in_place = len(folders) == 1 and (out is None or out_is_input)
    out = folders[0] if in_place else out
    with _overridden(recorded, overrides, out, averaging=True) as (runs, config):
        driver = Driver(Dispatcher(config), allow_missing=allow_missing)
        for name, manifest in runs.items():
            driver.add(name, manifest)
        with driver.opened(record=not in_place):
            for folder in [] if in_place else folders:
                for name in runs:
                    Store(sweep_folder(config) / name).copy_results(Store(folder / name))
            driver.average()
            driver.compare()


def rerun_folder(folder: Path, out: Path | None, overrides: list[str]) -> None:
    """Train a recorded sweep anew, and say what differs in its inputs and in its scores."""
    if out is not None and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out} would lie in the sweep that it repeats. Give --out a new folder.")
    recorded = read_runs(folder)
    summaries = {name: summary for name in recorded if (summary := read_summary(folder / name))}
    for name, summary in summaries.items():
        # The summary has the settings of the last averaging, and the manifest the first code.
        last = summary["provenance"]
        code = last | recorded[name].code
        recorded[name] = replace(recorded[name], config=last["config"], code=code)
    with _overridden(recorded, overrides, out) as (runs, config):
        driver = Driver(Dispatcher(config))
        differences: list[str] = []
        for name, old in runs.items():
            data, _ = driver.data.load(old.config)
            code = provenance.code(old.config)
            new = replace(old, data_hash=data.hash, train_hash=data.train_hash, code=code)
            driver.add(name, new)
            differences += _differences(old, new)
        if differences:
            print("This differs from the recorded sweep:", *dict.fromkeys(differences), sep="\n- ")
        else:
            print("The data, the code and the libraries' versions are those of the recorded sweep.")
        sys.stdout.flush()
        with driver.opened():
            driver.search()
            driver.average()
            driver.compare()
    print(f"\n{_compare_scores(summaries, driver.summaries)}")


@contextmanager
def _overridden(
    runs: Mapping[str, Manifest], overrides: list[str], out: Path | None, averaging: bool = False
) -> Iterator[tuple[dict[str, Manifest], DictConfig]]:
    """Yield the runs with `overrides` applied, and a Hydra config that launches them into `out`.

    Overrides may change the logger, the launcher, where things are, and if asked the `averaging`.
    """
    with explained():
        parsed = OverridesParser.create().parse_overrides(overrides)
    changes: dict[str, Any] = {override.key_or_group: override.value() for override in parsed}
    recorded = next(iter(runs.values())).config["trainer"]["accelerator"]
    for_hydra = [str(o.input_line) for o in parsed if _is_for_hydra(o.key_or_group)]
    for_hydra.append(f"trainer.accelerator={changes.get('trainer.accelerator', recorded)}")
    with importing_from_working_folder(), composed(for_hydra) as config:
        config.hydra.sweep.dir = str(out or config.hydra.sweep.dir)
        wanted_gpu = recorded in ("gpu", "cuda") and "trainer.accelerator" not in changes
        if averaging and wanted_gpu and not (runs_elsewhere(config) or usable_gpus(recorded)):
            config.trainer.accelerator = changes["trainer.accelerator"] = "cpu"
        yield (
            {name: _changed(run, changes, config, averaging) for name, run in runs.items()},
            config,
        )


def _is_for_hydra(key: str) -> bool:
    return key.startswith("hydra") or key in ("shards", "logger")


def _changed(
    manifest: Manifest, changes: Mapping[str, Any], fresh: DictConfig, averaging: bool
) -> Manifest:
    config = dict(manifest.config)
    if "logger" in changes:
        config["logger"] = to_plain(fresh)["logger"]
    # The folder holds these as they were resolved then, and today's environment has the last word.
    for key in ("mode", "project", "entity", "notes"):
        if "mode" in config["logger"] and (value := os.environ.get(f"WANDB_{key.upper()}")):
            config = merged(config, {f"logger.{key}": value})
    if averaging and "weighting" in changes:
        config["weighting"] = _with_choice(to_settings(config).weighting, changes["weighting"])
    for key, value in changes.items():
        if _is_for_hydra(key) or (averaging and key == "weighting"):
            continue
        section, _, name = key.partition(".")
        known = name and (section != "data" or name in flatten(config["data"]))
        allowed = is_location(key) or section == "logger"
        allowed |= averaging and is_for_averaging(key) and key != _REFIT_WIDTH
        if not (known and allowed):
            weighing = "averaging.*, weighting and its temperature, prior or rule, " * averaging
            raise InputError(
                f"{key} cannot be changed after training. This command takes {weighing}logger, "
                "hydra/launcher, shards, trainer.accelerator, trainer.engine and data paths."
            )
        value = getattr(value, "text", value)  # of a string in quotes
        config = merged(config, {key: absolute(value) if is_path(key) else value})
    if len({type(method_of(to_settings(c))) for c in (config, manifest.config)}) > 1:
        raise InputError(
            "Held-out weights need members on folds, so a sweep cannot change to or from them. "
            "Run a new sweep."
        )
    return replace(manifest, config=config)


def _with_choice(recorded: WeightingSettings, name: str) -> dict[str, Any]:
    """A new choice of weighting replaces any rule, and stacks on the folds if there are any."""
    kept = recorded.model_dump(exclude={*recorded.extras})
    return kept | {"name": name, "stack_on": "folds" if recorded.holds_out else "validation"}


def _merge(folders: Sequence[Path]) -> Manifest:
    """Join several runs into one with the members of all, and the first's config and test rows."""
    first, *others = manifests = [read_manifest(folder) for folder in folders]
    for folder, other in zip(folders[1:], others, strict=True):
        if other.train_hash != first.train_hash:
            why = "".join(f"; {change}" for change in first.differences(other, is_for_averaging))
            raise InputError(
                f"{folder} has other training rows than {folders[0]}{why}. "
                "ELBOs can only be compared on the same rows."
            )
        ignored = partial(
            _may_differ, on_folds=any(m.members[0].fold is not None for m in manifests)
        )
        if changes := first.differences(other, ignored):
            raise InputError(
                f"{folder} was trained otherwise than {folders[0]}: {'; '.join(changes)}. "
                "Average them separately."
            )
    families = (family for m in manifests for family in m.config["projection"]["families"])
    config = merged(first.config, {"projection.families": list(dict.fromkeys(families))})
    members = sorted({m for manifest in manifests for m in manifest.members}, key=lambda m: m.order)
    single = first.single and len(members) == 1
    return replace(first, config=config, members=members, single=single, inherited=False)


def _may_differ(key: str, on_folds: bool) -> bool:
    """Tell whether runs that differ in this key can be merged, given the same training rows."""
    if key.startswith("weighting."):
        return not on_folds and (is_for_averaging(key) or key == "weighting.folds")
    return key.startswith(("data.", "projection.families", "averaging.")) and key != _REFIT_WIDTH


def _differences(old: Manifest, new: Manifest) -> Iterator[str]:
    if old.data_hash != new.data_hash:
        rows = "test or validation rows" if old.train_hash == new.train_hash else "training rows"
        yield f"the data: its {rows} have changed"
    yield from provenance.differences(old.code, new.code)


def _compare_scores(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    old = flatten({name: scores_by_part(summary) for name, summary in before.items()})
    new = flatten({name: scores_by_part(summary) for name, summary in after.items()})
    if not old:
        return "The recorded sweep has no scores to compare with."
    changed = [key for key, value in old.items() if new.get(key) != value]
    if not changed:
        return "The scores are identical to those of the recorded sweep."
    worst = max(changed, key=lambda key: abs((new.get(key) or 0) - (old[key] or 0)))
    values = f"{json.dumps(new.get(worst))}, was {json.dumps(old[worst])}"
    return f"{len(changed)} of {len(old)} scores differ; most of all {worst.lstrip('.')}: {values}."
