"""The saved model: a folder of JSON and safetensors. docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from rpvbnn import __version__
from rpvbnn.atomic import write_file, write_folder
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.ensemble import packing
from rpvbnn.ensemble.model import Component, Ensemble, Findings, HeldOut
from rpvbnn.errors import InputError
from rpvbnn.projections.basis import BasisProjection
from rpvbnn.settings import Settings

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
    record, arrays = _pack(model)
    # Through JSON and back, so that the checksum is of what a reader will see.
    record = json.loads(json.dumps({**record, "metadata": dict(metadata or {})}, allow_nan=False))
    blob = safetensors.numpy.save({k: np.ascontiguousarray(a) for k, a in arrays.items()})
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


def load_model(folder: Path) -> tuple[Ensemble, dict[str, Any]]:
    """The model and its metadata."""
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
    return _unpack(record, packing.by_prefix(safetensors.numpy.load(blob))), record["metadata"]


def _checksum(record: Any, blob: bytes) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    digest.update(blob)
    return digest.hexdigest()


def _pack(model: Ensemble) -> tuple[dict[str, Any], packing.Arrays]:
    findings = model.findings
    arrays = packing.prefixed("preprocessor", vars(model.preprocessor))
    found = {name: getattr(findings, name) for name in ("curves", "importances", "stability")}
    arrays |= packing.prefixed("findings", found)
    if findings.held_out is not None:
        arrays |= packing.prefixed("held_out", vars(findings.held_out))
    components = []
    for index, component in enumerate(model.components):
        member, own = packing.pack_member(component.fitted)
        weighing = {"weight": component.weight, "scale": component.scale, "draws": component.draws}
        components.append(member | weighing)
        arrays |= packing.prefixed(f"components/{index}", own)
        if isinstance(projection := component.fitted.projection, BasisProjection):
            basis = projection.basis
            arrays |= packing.prefixed(f"bases/{basis.digest}", packing.pack_basis(basis))
    table = findings.members.replace([np.inf, -np.inf], np.nan)
    record = {
        "settings": model.settings.to_dict(),
        "classes": _pack_classes(model.classes),
        "log_prior": model.log_prior.tolist(),
        "components": components,
        "best_dim": findings.best_dim,
        "neighborhood": findings.neighborhood,
        "posterior": list(findings.posterior.items()),
        "signal_found": findings.signal_found,
        "members": table.astype(object).where(table.notna(), None).to_dict("list"),
        "member_types": table.dtypes.astype(str).to_dict(),
        "features": model.schema.to_json(),
    }
    return record, arrays


def _pack_classes(classes: np.ndarray) -> dict[str, Any]:
    if classes.dtype.kind in "mMS":  # dates and bytes, which JSON lacks
        values = classes.astype(str).tolist()
    else:
        values = [v.item() if isinstance(v, np.generic) else v for v in classes.tolist()]
    if not all(isinstance(value, str | int | float) for value in values):
        raise InputError("Only text, number and boolean labels can be saved; convert the labels.")
    return {"values": values, "dtype": classes.dtype.str}


def _unpack(record: dict[str, Any], arrays: dict[str, packing.Arrays]) -> Ensemble:
    preprocessor = Preprocessor(**arrays["preprocessor"])
    bases = {
        name.removeprefix("bases/"): packing.unpack_basis(stored, len(preprocessor.columns))
        for name, stored in arrays.items()
        if name.startswith("bases/")
    }
    components = tuple(
        Component(
            packing.unpack_member(stored, arrays[f"components/{index}"], bases.__getitem__),
            stored["weight"],
            stored["scale"],
            stored["draws"],
        )
        for index, stored in enumerate(record["components"])
    )
    findings = Findings(
        best_dim=record["best_dim"],
        neighborhood=tuple(record["neighborhood"]),
        posterior=dict(record["posterior"]),
        members=pd.DataFrame(record["members"]).astype(record["member_types"]),
        held_out=HeldOut(**arrays["held_out"]) if "held_out" in arrays else None,
        signal_found=record["signal_found"],
        **arrays["findings"],
    )
    return Ensemble(
        Settings().override(record["settings"]),
        np.array(record["classes"]["values"], dtype=record["classes"]["dtype"]),
        np.array(record["log_prior"]),
        FeatureSchema.from_json(record["features"]),
        preprocessor,
        components,
        findings,
    )
