"""Replaces a model's files safely, in a folder that may hold other files too.

Replacing `model.json` is the one step that changes the model. The other files are first staged
under names that end in its checksum, where a reader finds them too, and are renamed afterwards.
"""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rpvbnn.atomic import locked, write_file
from rpvbnn.errors import InputError

FORMAT = "rpvbnn-model"
HEADER = "model.json"
ARRAYS = "arrays.safetensors"
REPORT = "report.html"
EQUATION = "equation.csv"
FILES = (HEADER, ARRAYS, REPORT, EQUATION)
_OUR_HEADER = re.compile(rf'\s*\{{\s*"format":\s*"{FORMAT}"'.encode())
OUR_REPORT = b"Written by rpvbnn "  # in its footer
# The files that describe a model, and what shows that rpvbnn wrote one.
_MARKS = {REPORT: OUR_REPORT, EQUATION: b"term,feature,level,block,class,transform,"}
_STAGED = r"(arrays|report|equation)\.[0-9a-f]{16}\.(safetensors|html|csv)"
_LEFTOVER = re.compile(rf"{_STAGED}|\.({_STAGED}|model\.json)\.[0-9a-f]{{12}}\.tmp")


def holds_model(folder: Path) -> bool:
    """Say whether rpvbnn wrote the folder's `model.json`, even if that has been truncated."""
    if not (folder / HEADER).is_file():
        return False
    with (folder / HEADER).open("rb") as file:
        return bool(_OUR_HEADER.match(file.read(256)))


def check_destination(folder: Path, *, overwrite: bool, texts: Collection[str] = (REPORT,)) -> None:
    """Refuse a folder where saving would destroy something. Call it before a long fit.

    `texts` are the files that will be written beside the header and the arrays.
    """
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; a model needs a folder. Choose another path.")
    is_model = holds_model(folder)
    ours = {HEADER: is_model, ARRAYS: is_model} | {name: _owns(folder, name) for name in texts}
    for name, path in ((name, folder / name) for name in ours):
        if not ours[name] and (path.exists() or path.is_symlink()):
            raise InputError(
                f"{path} is no part of a model that rpvbnn wrote, and saving would replace it. "
                "Move it, or choose another folder."
            )
    if is_model and not overwrite:
        raise InputError(
            f"{folder} already holds a model. Choose another folder, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )


def write_model(
    folder: Path, header: dict[str, Any], arrays: bytes, texts: Mapping[str, str], overwrite: bool
) -> None:
    """Write a model, so that the folder always holds the old one or the new, and never a mix."""
    check_destination(folder, overwrite=overwrite, texts=texts)
    folder.mkdir(parents=True, exist_ok=True)
    contents = {ARRAYS: arrays} | {name: text.encode() for name, text in texts.items()}
    with locked(folder):
        check_destination(folder, overwrite=overwrite, texts=texts)
        _finish_write(folder)  # after a writer that was killed
        try:
            for name, content in contents.items():
                write_file(_staged_path(folder, name, header), content, like=folder / name)
            old = _header(folder)
            for name in _MARKS:
                if _owns(folder, name) and old.get("sha256") != header["sha256"]:
                    (folder / name).replace(_staged_path(folder, name, old))
            write_file(folder / HEADER, json.dumps(header, indent=1) + "\n")
        finally:
            _finish_write(folder)


def read_arrays(folder: Path, header: dict[str, Any]) -> bytes | None:
    for path in _staged_path(folder, ARRAYS, header), folder / ARRAYS:
        if path.is_file():
            return path.read_bytes()
    return None


def _finish_write(folder: Path) -> None:
    """Give the current model's staged files their final names, and remove any other model's."""
    header = _header(folder)
    for name in (ARRAYS, *_MARKS):
        if (staged := _staged_path(folder, name, header)).is_file():
            staged.replace(folder / name)
    for path in folder.iterdir():
        if _LEFTOVER.fullmatch(path.name):
            path.unlink()


def _staged_path(folder: Path, name: str, header: dict[str, Any]) -> Path:
    stem, suffix = name.split(".")
    checksum = re.sub("[^0-9a-f]", "", str(header.get("sha256")))  # it comes from a file
    return folder / f"{stem}.{checksum[:16]:0<16}.{suffix}"


def _header(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / HEADER).read_bytes()) if holds_model(folder) else {}
    except ValueError:
        return {}


def _owns(folder: Path, name: str) -> bool:
    path = folder / name
    return holds_model(folder) and path.is_file() and _MARKS[name] in path.read_bytes()
