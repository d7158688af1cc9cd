"""The content of a saved model, as JSON values and named arrays. See docs/model-format.md.

Version 2 only added keys, so a key that version 1 lacks is read with what it then implied.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.recfunctions import structured_to_unstructured

from rpvbnn.data.inputs import Inputs
from rpvbnn.data.preparation import Preparation
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.data.views import VIEWS
from rpvbnn.ensemble import packing
from rpvbnn.ensemble.findings import Effects, Findings, HeldOut, PanelSearch
from rpvbnn.ensemble.mixture import Component
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.packing import Arrays, prefixed
from rpvbnn.ensemble.unusual import Reference
from rpvbnn.likelihoods import TASKS, Categorical, Likelihood, Survival
from rpvbnn.likelihoods.survival import records
from rpvbnn.nn import BayesLinear, BayesMLP
from rpvbnn.parts import vetted
from rpvbnn.projections.basis import basis_of
from rpvbnn.settings import Settings

Record = dict[str, Any]
_FOR_BATCHES = "for_batches/"


def pack_model(model: Ensemble) -> tuple[Record, Arrays]:
    record, arrays = _pack_findings(model.findings, model.likelihood)
    for index, preparation in enumerate(model.preparations):
        arrays |= _pack_preparation(_name(index), preparation)
    components = []
    for index, component in enumerate(model.components):
        member, own = packing.pack_member(component.fitted)
        components.append(member | {k: v for k, v in vars(component).items() if k != "fitted"})
        arrays |= prefixed(f"components/{index}", own)
        if (basis := basis_of(component.fitted.projection)) is not None:
            arrays |= prefixed(f"bases/{basis.digest}", packing.pack_basis(basis))
    reference = dict(vars(model.reference))
    if (sketch := reference.pop("preparation")) is not None:
        arrays |= prefixed("reference", reference) | _pack_preparation("sketch", sketch)
    record |= {
        "settings": model.settings.to_dict(),
        "task": model.likelihood.task,
        **model.likelihood.to_json(),
        "components": components,
        "features": model.schema.to_json(),
        "covariates": model.inputs.covariates,
        "views": [preparation.view.name for preparation in model.preparations],
        "sets_by_class": model.sets_by_class,
        "sketch": sketch and sketch.view.name,
        **{key: getattr(model, key) for key in ("panel", "positive", "specificity")},
    }
    if model.for_batches is not None:
        record["for_batches"], inner = pack_model(model.for_batches)
        arrays |= {_FOR_BATCHES + name: array for name, array in inner.items()}
    return record, arrays


def unpack_model(record: Record, stored: Arrays, trust: Iterable[Any]) -> Ensemble:
    trust = list(trust)
    record, arrays = _vetted(record, trust), packing.by_prefix(stored)
    inputs = Inputs(
        FeatureSchema.from_json(record["features"]), tuple(record.get("covariates", ()))
    )
    panel = record.get("panel") and tuple(record["panel"])
    needed = inputs.narrowed(panel)[0] if panel else inputs
    preparations = tuple(
        _unpack_preparation(_name(index), view, arrays, needed)
        for index, view in enumerate(record.get("views", ["raw"]))
    )
    components, bases = [], dict[str, Any]()
    for index, own in enumerate(record["components"]):
        kept = len(preparations[own.get("preparation", 0)].scaler.columns) - own.get(
            "covariates", 0
        )
        if (digest := own["projection"].get("basis")) and digest not in bases:
            bases[digest] = packing.unpack_basis(arrays[f"bases/{digest}"], kept)
        fitted = packing.unpack_member(own, arrays[f"components/{index}"], bases.__getitem__)
        fields = own.keys() & Component.__annotations__
        components.append(Component(fitted, **{name: own[name] for name in fields}))
    reference, inner = Reference(), None
    if record.get("sketch"):
        sketch = _unpack_preparation("sketch", record["sketch"], arrays, needed)
        reference = Reference(sketch, **arrays["reference"])
    if "for_batches" in record:
        nested = {k.removeprefix(_FOR_BATCHES): a for k, a in stored.items() if _FOR_BATCHES in k}
        inner = unpack_model(record["for_batches"], nested, trust)
    likelihood = TASKS[record.get("task", Categorical.task)].from_json(record)
    return Ensemble(
        Settings().override(record["settings"]),
        likelihood,
        inputs,
        preparations,
        tuple(components),
        _unpack_findings(record, arrays, likelihood),
        reference,
        panel,
        inner,
        record.get("positive"),
        record.get("specificity"),
        record.get("sets_by_class", False),
    )


def _name(index: int) -> str:
    return f"preprocessor{index or ''}"


def _pack_preparation(name: str, preparation: Preparation) -> Arrays:
    return prefixed(name, vars(preparation.scaler)) | prefixed(
        f"{name}/view", vars(preparation.view)
    )


def _unpack_preparation(
    name: str, view: str, arrays: dict[str, Arrays], inputs: Inputs
) -> Preparation:
    learnt = VIEWS[view](**arrays.get(f"{name}/view", {}))
    return Preparation(learnt, inputs.measured, Preprocessor(**arrays[name]))


def _pack_findings(findings: Findings, likelihood: Likelihood) -> tuple[Record, Arrays]:
    found = {name: getattr(findings, name) for name in ("curves", "importances", "stability")}
    arrays = prefixed("findings", found)
    for name, part in (("effects", findings.effects), ("panel", findings.panel)):
        arrays |= {} if part is None else prefixed(name, vars(part))
    table = findings.members.replace([np.inf, -np.inf], np.nan)
    record = {
        "best_dim": findings.best_dim,
        "neighborhood": findings.neighborhood,
        "posterior": list(findings.posterior.items()),
        "signal_found": findings.signal_found,
        "members": table.astype(object).where(table.notna(), None).to_dict("list"),
        "member_types": table.dtypes.astype(str).to_dict(),
        "notes": findings.notes,
    }
    if (held_out := findings.held_out) is not None:
        labels = held_out.labels
        if isinstance(likelihood, Categorical):
            labels = likelihood.encode(labels)
        elif labels.dtype.names:
            labels = structured_to_unstructured(labels)
        own = {"probabilities": held_out.predictive, "labels": labels, "groups": held_out.groups}
        if held_out.covariates_only is not None:
            own["covariates_only"] = held_out.covariates_only
        arrays |= prefixed("held_out", own)
        if held_out.batches is not None:
            record |= {"batches": held_out.batches.tolist(), "by_cohort": held_out.by_cohort}
    return record, arrays


def _unpack_findings(record: Record, arrays: dict[str, Arrays], likelihood: Likelihood) -> Findings:
    held_out = None
    if (own := arrays.get("held_out")) is not None:
        labels = own["labels"]
        if isinstance(likelihood, Categorical):
            labels = likelihood.classes[labels]
        elif isinstance(likelihood, Survival):
            labels = records(*labels.T)
        held_out = HeldOut(
            own["probabilities"],
            labels,
            own.get("groups", np.arange(len(labels))),
            np.array(record["batches"]) if "batches" in record else None,
            record.get("by_cohort", False),
            own.get("covariates_only"),
        )
    return Findings(
        best_dim=record["best_dim"],
        neighborhood=tuple(record["neighborhood"]),
        posterior=dict(record["posterior"]),
        members=pd.DataFrame(record["members"]).astype(record["member_types"]),
        held_out=held_out,
        signal_found=record["signal_found"],
        effects=Effects(**arrays["effects"]) if "effects" in arrays else None,
        panel=PanelSearch(**arrays["panel"]) if "panel" in arrays else None,
        notes=record.get("notes", {}),
        **arrays["findings"],
    )


def _vetted(record: Record, trust: list[Any]) -> Record:
    """Prediction builds the network and any projection that is a module, and nothing else."""
    model = record["settings"]["model"]
    network = {key: value for key, value in model.items() if key != "prior"}
    model = model | vetted(network, trust, ours=(BayesLinear, BayesMLP))
    components = vetted(record["components"], trust)
    return record | {"settings": record["settings"] | {"model": model}, "components": components}
