"""A model's findings and explanations as tables, for the estimators and the commands' CSV files."""

import numpy as np
import pandas as pd
import torch

from rpvbnn.arrays import Array, Floats
from rpvbnn.model.blocks import BlockModel
from rpvbnn.model.ensemble import Ensemble, Rows
from rpvbnn.outcomes.base import Prediction, Request

_POINTS = 12
_CELLS_AT_ONCE = 1 << 22  # every view is held, with its gradient


def explain(model: Ensemble, rows: Rows, predictive: Floats | None = None) -> tuple[Floats, Floats]:
    """Attribute each prediction to features by integrated gradients (Sundararajan et al., 2017).

    Returns the shares (rows, needed columns) and the value (rows,) of the average sample, which add
    up to the likelihood's `explained`. The path from that sample to a row is straight in each view.
    `predictive` is what to explain, if the model is one part of the whole.
    """
    if isinstance(model, BlockModel):
        return _explain_parts(model, rows)
    schema = model.needed[0].schema
    shares, base = np.zeros((rows.x.shape[0], len(schema.names))), np.zeros(rows.x.shape[0])
    # What restores an aligned batch's mix of outcomes belongs to its average sample.
    if predictive is None and rows.aligned:
        predictive = model.predict(rows, "cpu").predictive
    final = None if predictive is None else torch.tensor(predictive)
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    with torch.inference_mode(False), torch.enable_grad():
        for own, mixture, places, views in model.chunks(rows, torch.device("cpu"), _CELLS_AT_ONCE):
            prepared = [x.clone() for x in views]
            averaged = mixture(prepared)[0]
            at = averaged if final is None else final[places]
            explained = own.likelihood.explained
            totals = torch.zeros(len(places), len(schema.names), dtype=torch.float64)
            for point, weight in zip(((points + 1) / 2).tolist(), weights / 2, strict=True):
                along = [(point * x).requires_grad_() for x in prepared]
                value = explained(mixture(along)[0], at).sum()
                for i, slope in enumerate(torch.autograd.grad(value, along)):
                    sources = torch.tensor(schema.sources[own.preparations[i].scaler.columns])
                    totals.index_add_(1, sources, slope * prepared[i], alpha=float(weight))
            start = explained(mixture(0 * x for x in prepared)[0], at)
            # Attributions are rescaled to sum to the prediction, which the quadrature only nears.
            left = explained(averaged, at) - start - totals.sum(1)
            totals += left[:, None] * totals.abs() / totals.abs().sum(1, keepdim=True).clamp(1e-300)
            shares[places] = totals.numpy()
            base[places] = (start + explained(at, at) - explained(averaged, at)).numpy()
    return shares, base


def _explain_parts(model: BlockModel, rows: Rows) -> tuple[Floats, Floats]:
    """Add up the parts' attributions by their weights. An absent block gets none."""
    predictive = model.predict(rows, "cpu").predictive
    weights = np.zeros((len(predictive), len(model.parts)))
    for alike, own, _ in model.cases(rows):
        weights[alike] = own
    names = pd.Index(model.schema.names)
    shares = np.zeros((len(predictive), len(names)))
    for index, part, places, some in model.split(rows):
        cells = np.ix_(places, names.get_indexer(pd.Index(part.schema.names)))
        shares[cells] += weights[places, index, None] * explain(part, some, predictive[places])[0]
    final = torch.tensor(predictive)
    return shares, model.likelihood.explained(final, final).numpy() - shares.sum(1)


def held_out_scores(model: Ensemble) -> pd.DataFrame | None:
    """Tabulate held-out scores, overall and by batch, for the model and any aligned model."""
    records = []
    for own in filter(None, (model, model.for_batches)):
        if (held_out := own.held_out) is None:
            return None
        parts = {"all": np.ones(len(held_out.labels), dtype=bool)}
        if held_out.batches is not None:
            parts |= {str(name): held_out.batches == name for name in pd.unique(held_out.batches)}
        for name, rows in parts.items():
            batches = None if held_out.batches is None else held_out.batches[rows]
            scores = own.outcome.summary(held_out.predictive[rows], held_out.labels[rows], batches)
            record = {"batch": name, "aligned": own is not model, "rows": rows.sum()}
            records.append(record | scores)
    return pd.DataFrame(records).astype(dict.fromkeys(scores, float))


def held_out_table(model: Ensemble, samples: Array, request: Request) -> pd.DataFrame:
    """Tabulate the training rows' held-out predictions beside their labels."""
    held_out = model.held_out
    assert held_out is not None
    table = model.outcome.cross_validated().table(samples, request)
    known = model.outcome.label_columns(held_out.labels)
    if held_out.batches is not None:
        known["batch"] = held_out.batches
    return table.assign(**known, group=held_out.groups + 1)


def explanation_table(
    model: Ensemble, rows: Rows, prediction: Prediction, samples: Array
) -> pd.DataFrame:
    """Tabulate attributions. With `base`, a row's add up to the quantity that `explains` names."""
    explained, sign = model.outcome.attribution_target(prediction)
    shares, base = explain(model, rows)
    names = ["base", *model.needed[0].titles]
    values = pd.DataFrame(sign * np.c_[base, shares], columns=names)
    return pd.concat([pd.DataFrame({"sample": samples, "explains": explained}), values], axis=1)


def effects_table(model: Ensemble, prefix: str | None = None) -> pd.DataFrame | None:
    """Tabulate each input column's effect. `prefix` goes before the names of classes' slopes."""
    from scipy.stats import false_discovery_control

    if (effects := model.findings.effects) is None:
        return None
    schema = model.schema
    columns = model.outcome.effect_columns(effects.slopes, effects.sizes, prefix)
    q_values = effects.p_values.copy()
    # Corrected apart, as a strong covariate would count as a discovery and so let noise through.
    is_covariate = np.isin(schema.names, model.inputs.covariates)
    for family in (is_covariate, ~is_covariate):
        tested = family & ~np.isnan(q_values)
        q_values[tested] = false_discovery_control(q_values[tested])
    columns |= {"p_value": effects.p_values, "q_value": q_values}
    if schema.levels:
        offsets = effects.columns - np.searchsorted(schema.sources, np.arange(len(schema.names)))
        pairs = zip(schema.names, offsets, strict=True)
        columns["level"] = [schema.levels.get(name, ("",))[offset] for name, offset in pairs]
    if model.inputs.blocks:
        columns["block"] = model.inputs.feature_blocks
    table = pd.DataFrame(columns, index=pd.Index(schema.names, name="feature", dtype=object))
    table.attrs["scale"] = effects.scale
    return table


def feature_ranking(model: Ensemble) -> pd.DataFrame:
    """Rank the features by importance, with their stability, effects and place in any panel."""
    findings = model.findings
    names = np.array(model.schema.names, dtype=object)
    table = pd.DataFrame(
        {"feature": names, "importance": findings.importances, "stability": findings.stability}
    )
    if (effects := effects_table(model, prefix="effect_")) is not None:
        table = table.assign(**_directions(model), q_value=effects["q_value"].to_numpy())
        table = table.join(effects.drop(columns=table.columns, errors="ignore"), on="feature")
    if model.panel is not None and findings.panel is not None:
        table = table.assign(in_panel=table.feature.isin(model.panel), chosen=findings.panel.chosen)
    if findings.effects is not None:
        table = table.assign(scale=findings.effects.scale)
    if findings.stand_ins is not None:
        table = table.assign(
            stand_in=np.where(findings.stand_ins < 0, "", names[findings.stand_ins])
        )
    if model.references:
        table.loc[table.feature.isin(model.references), "direction"] = "reference"
    table = table.iloc[np.argsort(-findings.importances, kind="stable")].reset_index(drop=True)
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def _directions(model: Ensemble) -> dict[str, Array]:
    """Say in words what a higher value of each feature does, and give the matching effect size."""
    effects = model.findings.effects
    assert effects is not None
    moved, columns = model.outcome.moved(effects.slopes)
    rows = np.arange(len(columns))
    words = np.array([[f"lowers {name}", "", f"raises {name}"] for name in moved], dtype=object)
    signs = np.sign(np.nan_to_num(effects.slopes[rows, columns])).astype(int)
    return {"direction": words[columns, signs + 1], "effect_size": effects.sizes[rows, columns]}
