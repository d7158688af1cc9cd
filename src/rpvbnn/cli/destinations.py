"""Checks, before the work is done, that a result can be written and will destroy no input."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rpvbnn.ensemble.folder import FILES, holds_model
from rpvbnn.errors import InputError


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def check_writable(folder: Path) -> None:
    """`folder` need not exist yet."""
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, where a folder is needed. Choose another path.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"There is no permission to write in {nearest}. Choose another path.")


def checked_files(
    wanted: Mapping[str, Path | None], inputs: Sequence[str | Path | None]
) -> dict[str, Path]:
    """Where to write the files that were asked for, by their flags."""
    files: dict[str, Path] = {}
    for flag, path in wanted.items():
        if path is not None:
            target = checked_file(path, flag, inputs)
            for other in (
                f for f, p in files.items() if p in (target, *target.parents) or target in p.parents
            ):
                raise InputError(f"{other} and {flag} both need {path}. Choose another name.")
            files[flag] = target
    return files


def checked_file(path: Path, flag: str, inputs: Iterable[str | Path | None]) -> Path:
    """Where to write `path`, with links followed."""
    if path.exists():
        if not path.is_file():
            raise InputError(f"{flag} {path} is not a plain file. Name the file to write.")
        sources = [Path(source).expanduser() for source in inputs if source is not None]
        if any(source.exists() and path.samefile(source) for source in sources):
            raise InputError(f"{flag} would overwrite the input {path}. Choose another name.")
    target = path.resolve()
    if target.name.lower() in FILES and holds_model(target.parent):
        raise InputError(f"{path} belongs to the model in its folder. Choose another {flag}.")
    check_writable(target.parent)
    return target
