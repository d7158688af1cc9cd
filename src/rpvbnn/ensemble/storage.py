"""The saved model: a folder of JSON and safetensors. docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from rpvbnn import __version__
from rpvbnn.atomic import write_file, write_folder
from rpvbnn.ensemble import packing
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.record import pack_model, unpack_model
from rpvbnn.errors import InputError

FORMAT, FORMAT_VERSION = "rpvbnn-model", 1
_HEADER, _ARRAYS, REPORT = "model.json", "arrays.safetensors", "report.html"


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Refuse a place where saving would destroy something. Worth calling before a long fit."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; a model needs a folder. Choose another path.")
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if others := sorted(names - {_HEADER, _ARRAYS, REPORT} if _HEADER in names else names):
        raise InputError(
            f"{folder} holds files that are no part of a model ({', '.join(others[:3])}). "
            "Move them, or choose a new folder."
        )
    if names and not overwrite:
        raise InputError(
            f"{folder} already holds a model. Choose another folder, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )


def save_model(
    model: Ensemble,
    folder: Path,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    report: str | None = None,
) -> None:
    """`metadata` is the caller's own JSON, which `load_model` gives back."""
    check_destination(folder, overwrite=overwrite)
    record, arrays = pack_model(model)
    # Through JSON and back, so that the checksum is of what a reader will see.
    record = json.loads(json.dumps({**record, "metadata": dict(metadata or {})}, allow_nan=False))
    blob = packing.serialised(arrays)
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _checksum(record, blob),
        "model": record,
    }
    with write_folder(folder) as draft:
        write_file(draft / _ARRAYS, blob)
        write_file(draft / _HEADER, json.dumps(header, indent=1) + "\n")
        if report is not None:
            write_file(draft / REPORT, report)


def load_model(folder: Path, trust: Iterable[Any] = ()) -> tuple[Ensemble, dict[str, Any]]:
    """The model and its metadata. `trust` holds the user's own classes that it may build."""
    if not (folder / _HEADER).is_file():
        inner = folder / "model"
        hint = f"Did you mean {inner}?" if (inner / _HEADER).is_file() else "Check the path."
        raise InputError(f"{folder} is not a saved model: it has no {_HEADER}. {hint}")
    damaged = f"The model in {folder} is damaged: {{}}. Restore a copy, or fit it again."
    try:
        header = json.loads((folder / _HEADER).read_bytes())
        newer = header["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(damaged.format(f"{_HEADER} cannot be read")) from error
    if newer:
        raise InputError(
            f"The model in {folder} has format version {header['format_version']}, newer than the "
            f"{FORMAT_VERSION} that rpvbnn {__version__} reads. Upgrade rpvbnn."
        )
    if not (folder / _ARRAYS).is_file():
        raise InputError(damaged.format(f"{_ARRAYS} is missing"))
    blob = (folder / _ARRAYS).read_bytes()
    record = header.get("model")
    if _checksum(record, blob) != header.get("sha256"):
        raise InputError(damaged.format("its files do not match their checksum"))
    return unpack_model(record, safetensors.numpy.load(blob), trust), record["metadata"]


def _checksum(record: Any, blob: bytes) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    digest.update(blob)
    return digest.hexdigest()
