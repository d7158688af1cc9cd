"""The overrides that `rpvbnn average` and `rpvbnn rerun` take: those that change no member."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from rpvbnn.errors import InputError
from rpvbnn.settings import merged
from rpvbnn.sweep.config import PATH_KEYS, absolute, to_settings
from rpvbnn.sweep.folder.manifest import PLACE_KEYS, Manifest
from rpvbnn.sweep.hydra.config import composed, explained, to_plain
from rpvbnn.sweep.tracking.choice import chosen_loggers

# A member is the same whatever these are.
WEIGHING_KEYS = ("averaging", "weighting.name", "weighting.prior")
REFIT_WIDTH = "averaging.refit_hidden"  # but for this one


@contextmanager
def changed_groups(
    groups: Mapping[str, Manifest], overrides: list[str], *, weighing: bool
) -> Iterator[tuple[dict[str, Manifest], DictConfig]]:
    """The groups with `overrides`, and a config for their launcher, with Hydra initialised."""
    with explained():
        parsed = OverridesParser.create().parse_overrides(overrides)
    values: dict[str, Any] = {override.key_or_group: override.value() for override in parsed}
    for_hydra = [str(o.input_line) for o in parsed if _is_for_hydra(o.key_or_group)]
    place = next(iter(groups.values())).config["trainer"]["accelerator"]
    with composed(
        [*for_hydra, f"trainer.accelerator={values.get('trainer.accelerator', place)}"]
    ) as config:
        allowed = (*PLACE_KEYS, "logger", *(WEIGHING_KEYS if weighing else ()))
        yield {name: _changed(old, values, config, allowed) for name, old in groups.items()}, config


def _is_for_hydra(key: str) -> bool:
    return key.startswith("hydra") or key in ("shards", "logger")


def _changed(
    manifest: Manifest, changes: Mapping[str, Any], fresh: DictConfig, allowed: tuple[str, ...]
) -> Manifest:
    config = dict(manifest.config)
    if "logger" in changes:
        config["logger"] = to_plain(fresh)["logger"]
    # The folder holds these as they were resolved then, and today's environment has the last word.
    for key in ("mode", "project", "entity", "notes"):
        if "mode" in config["logger"] and (value := os.environ.get(f"WANDB_{key.upper()}")):
            config = merged(config, {f"logger.{key}": value})
    for key, value in changes.items():
        if _is_for_hydra(key):
            continue
        key = "weighting.name" if key == "weighting" else key
        section, _, name = key.partition(".")
        known = name and (section != "data" or name in config["data"])
        if (
            not known
            or key == REFIT_WIDTH
            or not any(f"{key}.".startswith(f"{a}.") for a in allowed)
        ):
            weighing = "averaging.*, weighting, " * ("averaging" in allowed)
            raise InputError(
                f"{key} cannot be changed after training. This command takes {weighing}logger, "
                "hydra/launcher, shards, trainer.accelerator, trainer.engine and data paths."
            )
        config = merged(
            config, {key: absolute(_plain(value)) if key in PATH_KEYS else _plain(value)}
        )
    chosen_loggers(config["logger"])
    if len({to_settings(c).weighting.name == "held_out" for c in (config, manifest.config)}) > 1:
        raise InputError(
            "Held-out weights need members on folds, so a sweep cannot change to or from them. "
            "Run a new sweep."
        )
    return replace(manifest, config=config)


def _plain(value: Any) -> Any:
    return getattr(value, "text", value)
