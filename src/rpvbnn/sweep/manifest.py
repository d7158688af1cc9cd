"""`sweep.json`: what a folder's sweep is. docs/clusters.md describes the format."""

import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from rpvbnn import __version__
from rpvbnn.atomic import write_file
from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.settings import flatten
from rpvbnn.sweep.config import PATH_KEYS, Config, to_settings

FORMAT, FORMAT_VERSION, MANIFEST = "rpvbnn-sweep", 1, "sweep.json"
# These change where and how fast members train, not what they learn. Hashes vouch for the files.
PLACE_KEYS = ("trainer.accelerator", "trainer.memory_gb", "data.download", *PATH_KEYS)


@dataclass(frozen=True)
class Manifest:
    config: Config
    overrides: list[str]  # of the command that began it
    data_hash: str
    train_hash: str
    members: list[Member]  # all of stage 1
    lone: bool  # whether the user asked for just one member, which has no second stage

    def differences(self, other: "Manifest", ignore: Collection[str] = ()) -> list[str]:
        """How `other` differs in its config. `ignore` holds keys or whole sections."""
        old, new = self._defining(), other._defining()
        skipped = {*ignore, *PLACE_KEYS}
        return [
            f"{key} is {json.dumps(new.get(key))}, not {json.dumps(old.get(key))}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key) and not {key, key.partition(".")[0]} & skipped
        ]

    def _defining(self) -> dict[str, Any]:
        # Through Settings, so that a setting newer than the folder counts as its default.
        return flatten({**to_settings(self.config).to_dict(), "data": self.config["data"]})


def write_manifest(folder: Path, content: Manifest | Sequence[str]) -> None:
    """`content` is one group, or the names of the subfolders that hold a group each."""
    record: dict[str, Any] = {"format": FORMAT, "format_version": FORMAT_VERSION}
    if isinstance(content, Manifest):
        record |= vars(content) | {"members": [astuple(member) for member in content.members]}
    else:
        record["groups"] = list(content)
    write_file(folder / MANIFEST, json.dumps(record | {"written_by": __version__}) + "\n")


def read_manifest(folder: Path) -> Manifest | list[str]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a sweep's folder: it has no {MANIFEST}. Check the path.")
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] <= FORMAT_VERSION:
            if "groups" in record:
                return [Path(name).name for name in record["groups"]]
            return Manifest(
                record["config"],
                record["overrides"],
                record["data_hash"],
                record["train_hash"],
                [Member(*fields) for fields in record["members"]],
                record["lone"],
            )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Restore a copy, or use a new folder.") from error
    raise InputError(
        f"The sweep in {folder} has format version {record['format_version']}, newer than the "
        f"{FORMAT_VERSION} that rpvbnn {__version__} reads. Upgrade rpvbnn."
    )
