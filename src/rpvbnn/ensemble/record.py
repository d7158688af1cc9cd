"""The content of a saved model, as JSON values and named arrays. See docs/model-format.md."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.ensemble import packing
from rpvbnn.ensemble.model import Component, Ensemble, Findings, HeldOut
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Categorical
from rpvbnn.nn import BayesLinear, BayesMLP
from rpvbnn.parts import vetted
from rpvbnn.projections.basis import BasisProjection
from rpvbnn.settings import Settings


def pack_model(model: Ensemble) -> tuple[dict[str, Any], packing.Arrays]:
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


def unpack_model(record: dict[str, Any], stored: packing.Arrays, trust: Iterable[Any]) -> Ensemble:
    record, arrays = _vetted(record, list(trust)), packing.by_prefix(stored)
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
    classes = np.array(record["classes"]["values"], dtype=record["classes"]["dtype"])
    return Ensemble(
        Settings().override(record["settings"]),
        Categorical(classes, np.array(record["log_prior"])),
        FeatureSchema.from_json(record["features"]),
        preprocessor,
        components,
        findings,
    )


def _vetted(record: dict[str, Any], trust: list[Any]) -> dict[str, Any]:
    """Prediction builds the network and any projection that is a module, and nothing else."""
    model = record["settings"]["model"]
    network = {key: value for key, value in model.items() if key != "prior"}
    model = model | vetted(network, trust, ours=(BayesLinear, BayesMLP))
    components = vetted(record["components"], trust)
    return record | {"settings": record["settings"] | {"model": model}, "components": components}
