"""Claims a sweep's folder: one run at a time, and only for the sweep that it already holds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from rpvbnn.errors import InputError
from rpvbnn.sweep.folder.manifest import MANIFEST, Manifest, read_manifest, write_manifest

_LOCK = ".lock"
_OUR_NAMES = (
    *("summary.json", "members.csv", "report.html", "dimensions.png", "model", "index.csv"),
    *("results", "bases", "checkpoints", "jobs", "curves.csv", "metrics.csv"),
    *("study.csv", "study.html", "test_predictions.csv"),
)
_MOST_LISTED = 4


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none behind."""
    parent = folder.resolve().parent
    groups = read_manifest(parent) if (parent / MANIFEST).is_file() else None
    root = parent if isinstance(groups, list) and folder.resolve().name in groups else folder
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file; a sweep needs a folder. Choose another path.")
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {root}. Wait for it to end, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def claim(root: Path, groups: Mapping[str, Manifest], *, joining: bool = False) -> None:
    """Record the sweep in `root`, or check that it is the one recorded there.

    Groups that are `joining` may go beside others of their kind, as a search's trials do.
    """
    wanted: dict[Path, Manifest | list[str]] = {} if "" in groups else {root: list(groups)}
    wanted |= {root / name: manifest for name, manifest in groups.items()}
    for folder, content in wanted.items():
        if (folder / MANIFEST).exists():
            old = read_manifest(folder)
            if joining and isinstance(old, list) and isinstance(content, list) and _are_trials(old):
                wanted[folder] = list(dict.fromkeys([*old, *content]))
            elif (
                isinstance(old, Manifest)
                and isinstance(content, Manifest)
                and not _changes(old, content)
            ):
                wanted[folder] = replace(content, code=old.code)
            elif changes := _changes(old, content):
                raise InputError(
                    f"{folder} holds a different sweep: {'; '.join(changes)}. "
                    "Repeat its command to resume it, or choose a new folder."
                )
        elif taken := [name for name in _OUR_NAMES if (folder / name).exists()]:
            raise InputError(
                f"{folder} holds no sweep, and its {taken[0]} would be overwritten. "
                "Choose a new folder."
            )
    # Rewritten on resuming too, since the data may have moved.
    for folder, content in wanted.items():
        write_manifest(folder, content)


def listed(names: Sequence[object]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(map(str, names[:_MOST_LISTED])) + (f" and {more} more" if more > 0 else "")


def _are_trials(names: Sequence[str]) -> bool:
    return all(name.startswith("trial=") for name in names)


def _changes(old: Manifest | list[str], new: Manifest | list[str]) -> list[str]:
    if not (isinstance(old, Manifest) and isinstance(new, Manifest)):
        before, now = (
            listed(sorted(c)) if isinstance(c, list) else "one group" for c in (old, new)
        )
        same = isinstance(old, list) and isinstance(new, list) and set(old) == set(new)
        return [] if same else [f"it was over {before}, and this one is over {now}"]
    if changes := old.differences(new):
        return changes
    if old.data_hash != new.data_hash:
        return [f"the data has changed (hash {new.data_hash[:8]}, not {old.data_hash[:8]})"]
    return [
        f"projection.dim and projection.replicate now {verb} {listed(names)}"
        for verb, these, those in (("add", new, old), ("leave out", old, new))
        if (names := sorted(m.name for m in set(these.members) - set(those.members)))
    ]
