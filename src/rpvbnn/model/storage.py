"""The saved model: a folder of JSON and safetensors. docs/model-format.md describes it."""

import hashlib
import json
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from rpvbnn.data.blockwise import Blockwise
from rpvbnn.data.inputs import FeatureSchema, Inputs
from rpvbnn.data.panel_values import PanelValues
from rpvbnn.data.preparation import Preparation, Scaler
from rpvbnn.data.views import VIEWS, View
from rpvbnn.display.page import to_csv
from rpvbnn.errors import InputError
from rpvbnn.model import members
from rpvbnn.model.block_terms import BlockTerms
from rpvbnn.model.blocks import BlockModel
from rpvbnn.model.comparators import Comparator
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.equation import Equation, Intervals
from rpvbnn.model.equation_table import equation_table
from rpvbnn.model.findings import Dimension, Effects, Findings, PanelSearch
from rpvbnn.model.fingerprints import Fingerprints
from rpvbnn.model.folder import ARRAYS, EQUATION, FORMAT, HEADER, REPORT, read_arrays, write_model
from rpvbnn.model.fusion import Fusion
from rpvbnn.model.members import Arrays, prefixed, under
from rpvbnn.model.mixture import Component
from rpvbnn.model.profile import Profile
from rpvbnn.model.samples import Training
from rpvbnn.model.unusual import Reference
from rpvbnn.model.upgrade import FORMAT_VERSION, Record, upgraded
from rpvbnn.nn import BayesLinear, BayesMLP
from rpvbnn.outcomes import OUTCOMES
from rpvbnn.outcomes.base import HeldOut, Outcome
from rpvbnn.parts import vetted
from rpvbnn.projections.basis import basis_of
from rpvbnn.settings import Settings
from rpvbnn.version import __version__

# The parts of a model that hold nothing but arrays, by their fields and keys.
_PLAIN_PARTS = {"profile": Profile, "fingerprints": Fingerprints, "block_terms": BlockTerms}


def save_model(
    model: Ensemble,
    folder: Path,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    report: str | None = None,
) -> None:
    """Write a model to a folder. `metadata` is any JSON, which `load_model` gives back."""
    record, arrays = _pack_model(model)
    _pack_for_reports(model, record, arrays)
    # Through JSON and back, so that the checksum is of what a reader will see.
    record = json.loads(json.dumps({**record, "metadata": dict(metadata or {})}, allow_nan=False))
    blob = members.serialised(arrays)
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _checksum(record, blob),
        "model": record,
    }
    table = equation_table(model)
    texts = {REPORT: report, EQUATION: None if table is None else to_csv(table)}
    write_model(folder, header, blob, {k: v for k, v in texts.items() if v is not None}, overwrite)


def load_model(folder: Path, trust: Iterable[Any] = ()) -> tuple[Ensemble, dict[str, Any]]:
    """Read a model and its metadata. `trust` holds the user's own classes that it may build."""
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
    record, arrays = upgraded(record, safetensors.numpy.load(blob), header["format_version"])
    model = _unpack_model(record, arrays, list(trust))
    return _unpack_for_reports(model, record, members.by_prefix(arrays)), record["metadata"]


def _checksum(record: Any, blob: bytes) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    digest.update(blob)
    return digest.hexdigest()


def _pack_model(model: Ensemble) -> tuple[Record, Arrays]:
    record, arrays = _pack_findings(model.findings)
    if (held_out := model.held_out) is not None:
        arrays |= prefixed("held_out", _pack_held_out(held_out, model.outcome))
        if held_out.batches is not None:
            record |= {"batches": held_out.batches.tolist(), "by_cohort": held_out.by_cohort}
    for index, preparation in enumerate(model.preparations):
        arrays |= _pack_preparation(_preparation_key(index), preparation)
    components = []
    for index, component in enumerate(model.components):
        member, own = members.pack_member(component.fitted)
        components.append(member | {k: v for k, v in vars(component).items() if k != "fitted"})
        arrays |= prefixed(f"components/{index}", own)
        if (basis := basis_of(component.fitted.projection)) is not None:
            arrays |= prefixed(f"bases/{basis.digest}", members.pack_basis(basis))
    arrays |= {} if model.inputs.ends is None else {"limits/ends": model.inputs.ends}
    reference = dict(vars(model.reference))
    if (condenser := reference.pop("preparation")) is not None:
        reference = {name: array for name, array in reference.items() if array is not None}
        arrays |= prefixed("reference", reference) | _pack_preparation("sketch", condenser)
    for name in _PLAIN_PARTS:
        arrays |= {} if (part := getattr(model, name)) is None else prefixed(name, vars(part))
    if model.equation is not None:
        arrays |= _pack_equation(model.equation)
    record |= {
        "settings": model.settings.to_dict(),
        **model.outcome.to_json(),
        "outcome_name": model.outcome.name,
        "components": components,
        "features": asdict(model.schema),
        "covariates": model.inputs.covariates,
        "views": [preparation.view.name for preparation in model.preparations],
        "sketch": condenser and condenser.view.name,
        "panel": model.panel,
    }
    if model.inputs.blocks:  # as pairs, which keep their order in any JSON
        record["blocks"] = list(model.inputs.blocks.items())
    if isinstance(model, BlockModel):
        record["parts"] = []
        for index, name in enumerate(model.parts):
            own, inner = _pack_model(model.parts[name])
            record["parts"].append([name, own])
            arrays |= prefixed(f"parts/{index}", inner)
        fusion = {k: v for k, v in vars(model.fusion).items() if isinstance(v, np.ndarray)}
        arrays |= prefixed("fusion", fusion)
        arrays |= {} if model.scores is None else {"blocks/scores": model.scores}
    if model.for_batches is not None:
        record["for_batches"], inner = _pack_model(model.for_batches)
        arrays |= prefixed("for_batches", inner)
    return record, arrays


def _unpack_model(record: Record, stored: Arrays, trust: list[Any]) -> Ensemble:
    record = _with_trusted_classes(record, trust)
    arrays = members.by_prefix(stored)
    schema = FeatureSchema.from_json(record["features"])
    blocks = {name: tuple(own) for name, own in record.get("blocks", ())}
    inputs = Inputs(schema, tuple(record["covariates"]), stored.get("limits/ends"), blocks)
    panel = record["panel"] and tuple(record["panel"])
    needed = inputs.narrowed(panel)[0] if panel else inputs
    preparations = tuple(
        _unpack_preparation(_preparation_key(index), view, arrays, needed)
        for index, view in enumerate(record["views"])
    )
    components = []
    bases = dict[str, Any]()
    for index, own in enumerate(record["components"]):
        kept = len(preparations[own["preparation"]].scaler.columns) - own.get("covariates", 0)
        if (digest := own["projection"].get("basis")) and digest not in bases:
            bases[digest] = members.unpack_basis(arrays[f"bases/{digest}"], kept)
        fitted = members.unpack_member(own, arrays[f"components/{index}"], bases.__getitem__)
        fields = own.keys() & Component.__annotations__
        components.append(Component(fitted, **{name: own[name] for name in fields}))
    reference = Reference()
    if record["sketch"]:
        condenser = _unpack_preparation("sketch", record["sketch"], arrays, needed)
        reference = Reference(condenser, **arrays.get("reference", {}))
    for_batches = None
    if "for_batches" in record:
        for_batches = _unpack_model(record["for_batches"], under("for_batches/", stored), trust)
    kind: Callable[..., Ensemble] = Ensemble
    if "parts" in record:
        parts = {
            name: _unpack_model(own, under(f"parts/{index}/", stored), trust)
            for index, (name, own) in enumerate(record["parts"])
        }
        fusion = Fusion(**arrays["fusion"])
        kind = partial(BlockModel, parts=parts, fusion=fusion, scores=stored.get("blocks/scores"))
    return kind(
        Settings().override(record["settings"]),
        _unpack_outcome(record, arrays.get("held_out")),
        inputs,
        preparations,
        tuple(components),
        _unpack_findings(record, arrays),
        reference,
        panel,
        for_batches,
        equation=_unpack_equation(arrays) if "equation" in arrays else None,
        **{name: part(**arrays[name]) for name, part in _PLAIN_PARTS.items() if name in arrays},
    )


def _pack_equation(equation: Equation) -> Arrays:
    fields = dict(vars(equation))
    intervals = vars(fields.pop("intervals"))
    return prefixed("equation", fields) | prefixed("equation/intervals", intervals)


def _unpack_equation(arrays: dict[str, Arrays]) -> Equation:
    return Equation(**arrays["equation"], intervals=Intervals(**arrays["equation/intervals"]))


def _pack_for_reports(model: Ensemble, record: Record, arrays: Arrays) -> None:
    """Add what only a validation reads: the training rows' description, and the comparators."""
    if (training := model.training) is not None:  # the table as pairs, which keep their order
        record["training"] = asdict(training) | {"table": list(training.table.items())}
    record["comparators"] = {}
    for name, own in model.comparators.items():
        key = f"comparators/{name}"
        record["comparators"][name] = own.likelihood.to_json() | {"view": own.preparation.view.name}
        arrays |= prefixed(key, {"slopes": own.slopes, "intercept": own.intercept})
        arrays |= _pack_preparation(f"{key}/preprocessor", own.preparation)


def _unpack_for_reports(model: Ensemble, record: Record, arrays: dict[str, Arrays]) -> Ensemble:
    comparators = {}
    for name, own in record.get("comparators", {}).items():
        key = f"comparators/{name}"
        preparation = _unpack_preparation(f"{key}/preprocessor", own["view"], arrays, model.inputs)
        comparators[name] = Comparator(preparation, model.likelihood.from_json(own), **arrays[key])
    stored = record.get("training")
    training = stored and Training(**stored | {"table": dict(stored["table"])})
    return replace(model, training=training, comparators=comparators)


def _pack_held_out(held_out: HeldOut, outcome: Outcome) -> Arrays:
    arrays = {
        "probabilities": held_out.predictive,
        "labels": outcome.pack_labels(held_out.labels),
        "groups": held_out.groups,
        "covariates_only": held_out.covariates_only,
        "folds": held_out.folds,
    }
    return {name: array for name, array in arrays.items() if array is not None}


def _unpack_outcome(record: Record, arrays: Arrays | None) -> Outcome:
    outcome = OUTCOMES[record["task"]].from_json(record)
    outcome = replace(outcome, name=record.get("outcome_name", ""))
    if arrays is None:
        return outcome
    held_out = HeldOut(
        arrays["probabilities"],
        outcome.unpack_labels(arrays["labels"]),
        arrays["groups"],
        np.array(record["batches"]) if "batches" in record else None,
        record.get("by_cohort", False),
        arrays.get("covariates_only"),
        arrays.get("folds"),
    )
    return replace(outcome, held_out=held_out)


def _preparation_key(index: int) -> str:
    return f"preprocessor{index or ''}"


def _pack_preparation(name: str, preparation: Preparation) -> Arrays:
    return prefixed(name, vars(preparation.scaler)) | _pack_view(f"{name}/view", preparation.view)


def _pack_view(key: str, view: View) -> Arrays:
    fields = dict(vars(view))
    inner = [_pack_view(f"{key}/{at}", own) for at, own in enumerate(fields.pop("views", ()))]
    return dict(ChainMap(*inner, prefixed(key, fields)))


def _unpack_preparation(
    name: str, view: str, arrays: dict[str, Arrays], inputs: Inputs
) -> Preparation:
    learnt = _unpack_view(f"{name}/view", view, arrays)
    return Preparation(learnt, inputs.measured, Scaler(**arrays[name]))


def _unpack_view(key: str, name: str, arrays: dict[str, Arrays]) -> View:
    if "+" not in name:
        return (VIEWS | {PanelValues.name: PanelValues})[name](**arrays.get(key, {}))
    views = [_unpack_view(f"{key}/{at}", own, arrays) for at, own in enumerate(name.split("+"))]
    return Blockwise(views, **arrays[key])


def _pack_findings(findings: Findings) -> tuple[Record, Arrays]:
    names = "curves", "importances", "stability", "stand_ins"
    arrays = prefixed("findings", {name: getattr(findings, name) for name in names})
    for name, part in (("effects", findings.effects), ("panel", findings.panel)):
        arrays |= {} if part is None else prefixed(name, vars(part))
    arrays = {name: array for name, array in arrays.items() if array is not None}
    scale = arrays.pop("effects/scale", None)
    table = findings.members.replace([np.inf, -np.inf], np.nan)
    record = {
        "best_dim": findings.dimension.best,
        "neighborhood": findings.neighborhood,
        "posterior": list(findings.dimension.posterior.items()),
        "weighted_by": findings.weighted_by,
        "dim_interval": findings.dimension.interval,
        "has_knee": findings.dimension.has_knee,
        "null_elbo": findings.null_elbo,
        "signal_found": findings.signal_found,
        "judged_against": findings.baseline,
        "members": table.astype(object).where(table.notna(), None).to_dict("list"),
        "member_types": table.dtypes.astype(str).to_dict(),
        "notes": findings.notes,
        "effect_scale": scale,
    }
    return record, arrays


def _unpack_findings(record: Record, arrays: dict[str, Arrays]) -> Findings:
    interval = tuple(record["dim_interval"])
    effects = arrays.get("effects")
    return Findings(
        dimension=Dimension(
            dict(record["posterior"]), record["best_dim"], interval, record["has_knee"]
        ),
        null_elbo=record["null_elbo"],
        neighborhood=tuple(record["neighborhood"]),
        members=pd.DataFrame(record["members"]).astype(record["member_types"]),
        weighted_by=record["weighted_by"],
        signal_found=record["signal_found"],
        baseline=record["judged_against"],
        effects=Effects(**effects, scale=record["effect_scale"]) if effects else None,
        panel=PanelSearch(**arrays["panel"]) if "panel" in arrays else None,
        notes=record["notes"],
        **arrays["findings"],
    )


def _with_trusted_classes(record: Record, trust: list[Any]) -> Record:
    """Resolve the classes that prediction builds: the network, and any module that projects."""
    model = record["settings"]["model"]
    network = {key: value for key, value in model.items() if key != "prior"}
    model = model | vetted(network, trust, ours=(BayesLinear, BayesMLP))
    components = vetted(record["components"], trust)
    return record | {"settings": record["settings"] | {"model": model}, "components": components}
