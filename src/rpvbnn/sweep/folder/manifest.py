"""`sweep.json`: what a folder's sweep is. docs/clusters.md describes the format."""

import json
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from rpvbnn import __version__
from rpvbnn.atomic import write_file
from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.settings import flatten, merged
from rpvbnn.sweep.config import PATH_KEYS, Config, to_settings

FORMAT, FORMAT_VERSION, MANIFEST = "rpvbnn-sweep", 2, "sweep.json"
# These change where and how fast members train, not what they learn. Hashes vouch for the files.
PLACE_KEYS = (
    "trainer.accelerator",
    "trainer.engine",
    "trainer.memory_gb",
    "data.download",
    *PATH_KEYS,
)
# What the first release did, in the settings that it lacked and whose defaults now differ.
_VERSION_1 = {"weighting.isolate": False, "preprocess.views": ["raw"]}


@dataclass(frozen=True)
class Manifest:
    config: Config
    overrides: list[str]  # of the command that began it
    data_hash: str
    train_hash: str
    members: list[Member]  # all of the first stage that is trained
    single: bool  # whether the user asked for just one member, which has no second stage
    own_overrides: list[str] = field(default_factory=list)  # those that compose `config`
    swept: dict[str, str] = field(default_factory=dict)  # those that tell it from other groups
    code: dict[str, Any] = field(default_factory=dict)  # versions and digests, when it began
    inherited: bool = False  # whether the first release began it, with other defaults

    def differences(self, other: "Manifest", ignore: Collection[str] = ()) -> list[str]:
        """How `other` differs in its config. `ignore` holds keys or whole sections."""
        old, new = self._defining(), other._defining()
        skipped = tuple(f"{key}." for key in (*ignore, *PLACE_KEYS))
        return [
            f"{key} is {json.dumps(new.get(key))}, not {json.dumps(old.get(key))}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key) and not f"{key}.".startswith(skipped)
        ]

    def same_search(self, other: "Manifest") -> bool:
        """Whether both have the very same members in stage 1, and differ in their averaging."""
        alike = (self.data_hash, self.members) == (other.data_hash, other.members)
        if not alike or self.members[0].stage != 1:
            return False
        return bool(self.differences(other)) and not self.differences(other, ["averaging"])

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


def migrated(config: Config, version: int) -> Config:
    """A stored config, in today's settings."""
    return merged(config, _VERSION_1) if version == 1 else config


def read_manifest(folder: Path) -> Manifest | list[str]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a sweep's folder: it has no {MANIFEST}. Check the path.")
    try:
        record = json.loads(path.read_bytes())
        if (version := record["format_version"]) <= FORMAT_VERSION:
            if "groups" in record:
                return [Path(name).name for name in record["groups"]]
            return Manifest(
                migrated(record["config"], version),
                record["overrides"],
                record["data_hash"],
                record["train_hash"],
                [Member(*fields) for fields in record["members"]],
                record["lone"] if version == 1 else record["single"],
                **{key: record[key] for key in ("own_overrides", "swept", "code") if key in record},
                inherited=record.get("inherited", version == 1),
            )
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Restore a copy, or use a new folder.") from error
    raise InputError(
        f"The sweep in {folder} has format version {version}, newer than the "
        f"{FORMAT_VERSION} that rpvbnn {__version__} reads. Upgrade rpvbnn."
    )


def read_groups(root: Path) -> dict[str, Manifest]:
    """By the names of their subfolders; a sweep's only group has none."""
    content = read_manifest(root)
    if isinstance(content, Manifest):
        return {"": content}
    return {name: read_groups(root / name)[""] for name in content}
