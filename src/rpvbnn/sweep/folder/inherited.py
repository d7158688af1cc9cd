"""A sweep that the first release began goes on with its own settings, whatever today's are."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rpvbnn.settings import flatten, merged
from rpvbnn.sweep.config import Config
from rpvbnn.sweep.folder.manifest import MANIFEST, PLACE_KEYS, Manifest, read_manifest

_FREE_SECTIONS = ("hydra", "cluster", "logger", "shards")


def inherited_sweep(folder: Path, arguments: Sequence[str], today: Config) -> Manifest | None:
    """The one in `folder`, if `arguments` repeat its command. `today` says where it is to run."""
    stored = read_manifest(folder) if (folder / MANIFEST).is_file() else None
    if not (isinstance(stored, Manifest) and stored.inherited):
        return None
    if _defining(stored.overrides) != _defining(arguments):
        return None
    places = {key: value for key, value in flatten(today).items() if key in PLACE_KEYS}
    free = {key: value for key, value in today.items() if key in _FREE_SECTIONS}
    return replace(stored, config=merged(stored.config, places) | free)


def _defining(overrides: Sequence[str]) -> dict[str, str]:
    pairs = (override.lstrip("+").partition("=")[::2] for override in overrides)
    return {
        key: value
        for key, value in pairs
        if key not in PLACE_KEYS
        and key.lstrip("~").replace("/", ".").split(".")[0] not in _FREE_SECTIONS
    }
