"""A group's config as plain values, and the settings in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rpvbnn.settings import Settings

# These say which member a job trains; jobs that differ in nothing else are averaged together.
MEMBER_KEYS = ("projection.dim", "projection.replicate")
PATH_KEYS = ("data.path", "data.labels", "data.root")
# `experiment` is free for an overlay's own notes.
_NOT_SETTINGS = ("data", "logger", "shards", "experiment", "hydra")

Config = dict[str, Any]


def to_settings(config: Mapping[str, Any]) -> Settings:
    own = {key: value for key, value in config.items() if key not in _NOT_SETTINGS}
    shared = {k: v for k, v in own["projection"].items() if f"projection.{k}" not in MEMBER_KEYS}
    return Settings().override(own | {"projection": shared})


def absolute(path: object) -> str | None:
    """A path that holds in any working directory."""
    return None if path is None else str(Path(str(path)).expanduser().absolute())
