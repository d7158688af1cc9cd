"""The saved model: a folder of JSON and safetensors. docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from rpvbnn import __version__
from rpvbnn.ensemble import packing
from rpvbnn.ensemble.folder import ARRAYS, FORMAT, HEADER, read_arrays, write_model
from rpvbnn.ensemble.folder import check_destination as check_destination
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.record import pack_model, unpack_model
from rpvbnn.errors import InputError

FORMAT_VERSION = 2


def save_model(
    model: Ensemble,
    folder: Path,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    report: str | None = None,
) -> None:
    """`metadata` is the caller's own JSON, which `load_model` gives back."""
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
    write_model(folder, header, blob, report, overwrite)


def load_model(folder: Path, trust: Iterable[Any] = ()) -> tuple[Ensemble, dict[str, Any]]:
    """The model and its metadata. `trust` holds the user's own classes that it may build."""
    if not (folder / HEADER).is_file():
        inner = folder / "model"
        hint = f"Did you mean {inner}?" if (inner / HEADER).is_file() else "Check the path."
        raise InputError(f"{folder} is not a saved model: it has no {HEADER}. {hint}")
    damaged = f"The model in {folder} is damaged: {{}}. Restore a copy, or fit it again."
    try:
        header = json.loads((folder / HEADER).read_bytes())
        newer = header["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(damaged.format(f"{HEADER} cannot be read")) from error
    if newer:
        raise InputError(
            f"The model in {folder} has format version {header['format_version']}, newer than the "
            f"{FORMAT_VERSION} that rpvbnn {__version__} reads. Upgrade rpvbnn."
        )
    if (blob := read_arrays(folder, header)) is None:
        raise InputError(damaged.format(f"{ARRAYS} is missing"))
    record = header.get("model")
    if _checksum(record, blob) != header.get("sha256"):
        raise InputError(damaged.format("its files do not match their checksum"))
    return unpack_model(record, safetensors.numpy.load(blob), trust), record["metadata"]


def _checksum(record: Any, blob: bytes) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    digest.update(blob)
    return digest.hexdigest()
