"""A panel's equation in the features' own units, from which alone a prediction can be computed."""

from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.arrays import Floats
from rpvbnn.data.panel_values import PanelValues
from rpvbnn.model.ensemble import Ensemble

_COLUMNS = (
    *("term", "feature", "level", "block", "class", "transform", "lowest", "highest"),
    *("if_missing", "if_below", "if_above", "share", "deviation", "coefficient", "low", "high"),
)
_REFERENCE = "R = max(sum of x / sum of share, lowest)"


def equation_table(model: Ensemble) -> pd.DataFrame | None:
    """Tabulate the equation as docs/panels.md describes it; None if the model has none."""
    if (equation := model.equation) is None:
        return None
    form, intervals = model.outcome.equation_form(), equation.intervals
    assert intervals is not None
    terms, units = _terms(model)
    coefficients, centres = (
        units @ own @ form.contrasts for own in (equation.coefficients, intervals.centres)
    )
    coefficients[0] += form.offset
    centres[0] += form.offset
    root = np.einsum("ut,tos,oc->ucs", units, intervals.root, form.contrasts, optimize=True)
    reach = intervals.multiple * np.linalg.norm(root, axis=2)
    # A coefficient is shrunk and its interval is not, so the interval is extended to hold it.
    low = np.minimum(centres - reach, coefficients)
    high = np.maximum(centres + reach, coefficients)
    if model.likelihood.relative:  # whose intercept only centres the risk
        low[0] = high[0] = np.nan
    records = [
        term
        | {
            "class": name,
            "coefficient": coefficients[at, c],
            "low": low[at, c],
            "high": high[at, c],
        }
        for c, name in enumerate(form.classes)
        for at, term in enumerate(terms)
        if at == 0 or reach[at].any()  # a text column's baseline level has no term
    ]
    table = pd.DataFrame([*records, *_references(model), *form.rows], columns=list(_COLUMNS))
    if form.ratio:
        slopes = table.loc[table["term"].isin(["feature", "covariate"]), list(_COLUMNS[-3:])]
        table[[form.ratio, "ratio_low", "ratio_high"]] = np.exp(slopes.clip(-700, 700))
    return table.assign(**{name: table[name].astype(object).fillna("") for name in _COLUMNS[:6]})


def _terms(model: Ensemble) -> tuple[list[dict[str, Any]], Floats]:
    """Describe each term, and give the matrix that converts scaled coefficients to its units."""
    inputs, preparation = model.needed[0], model.preparations[0]
    view, scaler = preparation.view, preparation.scaler
    assert isinstance(view, PanelValues)
    terms: list[dict[str, Any]] = [{"term": "intercept"}]
    units = np.eye(1 + len(scaler.columns))
    for at, column in enumerate(scaler.columns):
        centre, factor, limit = scaler.mean[at], scaler.factor[at], scaler.limit[at]
        term = _described(model, column)
        term["term"] = "covariate" if inputs.is_covariate[column] else "feature"
        if "level" in term:
            absent, present = (factor * (np.arange(2) - centre)).clip(-limit, limit)
            factor = present - absent
            centre = -absent / (factor or 1)
            term["transform"] = "x == level"
        else:
            place = inputs.measured[:column].sum()
            term["transform"] = view.formula(place) if inputs.measured[column] else "x"
            if factor and np.isfinite(limit):
                term |= {"lowest": centre - limit / factor, "highest": centre + limit / factor}
        terms.append(term | {"if_missing": centre, "deviation": scaler.deviation[at]})
        units[[0, 1 + at], 1 + at] = -centre * factor, factor
    return terms, units


def _references(model: Ensemble) -> list[dict[str, Any]]:
    view = model.preparations[0].view
    assert isinstance(view, PanelValues)
    columns = np.flatnonzero(model.needed[0].measured)
    return [
        _described(model, columns[at])
        | {"term": "reference", "transform": _REFERENCE}
        | {"lowest": view.floors[at], "share": view.shares[at]}
        for at in np.flatnonzero(view.is_reference)
    ]


def _described(model: Ensemble, column: int) -> dict[str, Any]:
    """Name an encoded column, and give its level or what stands for a cell beyond the limits."""
    inputs = model.needed[0]
    schema = inputs.schema
    source = schema.sources[column]
    name = schema.names[source]
    found = {"feature": name, "block": inputs.feature_blocks[source]}
    if name in schema.levels:
        return found | {
            "level": schema.levels[name][column - np.searchsorted(schema.sources, source)]
        }
    if inputs.ends is None:
        return found
    return found | {"if_below": inputs.ends[0, column], "if_above": inputs.ends[1, column]}
