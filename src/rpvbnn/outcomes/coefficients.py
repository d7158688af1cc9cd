"""Regressions of outcomes on their predictions, by statsmodels.

Each returns an estimate and the ends of its 95% interval, or NaN if the rows cannot tell. Slopes
are estimated within batches. Where rows share a group, the errors are cluster-robust.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rpvbnn.arrays import Array, Floats, Ints, numbered
from rpvbnn.outcomes.adjustment import adjusters, residuals
from rpvbnn.outcomes.base import Scored
from rpvbnn.outcomes.scores import standard_errors

# A perfect separation has no finite estimate, and its fit stops with a far larger error than this.
_LARGEST_ERROR = 50.0


def slope(scored: Scored, family: str, observed: Array, predicted: Floats) -> Floats:
    """Regress on the predictions, with an intercept for each batch. `family` is a GLM's."""
    rows = np.any([own & bool(np.ptp(1.0 * observed[own])) for own in scored.parts], axis=0)
    if not rows.any():
        return np.full(3, np.nan)
    levels = adjusters(rows.sum(), _batches(scored, rows))
    column = residuals(predicted[rows, None], levels)
    if column.std() <= 1e-9 * np.abs(predicted).max():
        return np.full(3, np.nan)
    fit = partial(_glm, family, observed[rows], np.hstack([column, levels]), None)
    return _estimates(scored, rows, fit, 1, in_units=family == "Gaussian")[0]


def intercept(scored: Scored, family: str, observed: Array, predicted: Floats) -> Floats:
    """Estimate calibration in the large: the intercept, with the slope held at 1."""
    rows = np.ones(len(observed), dtype=bool)
    fit = partial(_glm, family, observed, adjusters(len(rows), None), predicted)
    return _estimates(scored, rows, fit, 1, in_units=family == "Gaussian")[0]


def cox(scored: Scored, columns: Floats) -> Floats:
    """Return the log hazard ratios (k, 3) of the columns (rows, k), stratified by batch."""
    from statsmodels.duration.hazard_regression import PHReg

    time, event = scored.labels["time"], scored.labels["event"]
    # Rows that leave before their batch's first event add nothing, but spoil the robust errors.
    at_risk = [own & (time >= time[own & event].min(initial=np.inf)) for own in scored.parts]
    rows = np.any(at_risk, axis=0)

    def fit(groups: Ints | None) -> Any:
        model = PHReg(time[rows], columns[rows], event[rows], strata=_batches(scored, rows))
        return model.fit(groups=groups)

    return _estimates(scored, rows, fit, columns.shape[1])


def _batches(scored: Scored, rows: Array) -> Ints | None:
    return None if scored.batches is None else numbered(scored.batches[rows])


def _glm(family: str, y: Array, columns: Floats, offset: Floats | None, groups: Ints | None) -> Any:
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    model = GLM(y.astype(np.float64), columns, getattr(families, family)(), offset)
    if groups is None:
        return model.fit()
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups})


def _estimates(
    scored: Scored,
    rows: Array,
    fit: Callable[[Ints | None], Any],
    count: int,
    in_units: bool = False,
) -> Floats:
    """Return the first `count` coefficients (count, 3) of a fit, which takes any clusters.

    An outcome `in_units` cannot be separated. It always gets robust errors, as its spread varies.
    """
    groups = numbered(scored.groups[rows])
    unknown = np.full((count, 3), np.nan)
    if (units := len(np.unique(groups))) <= count + 1:
        return unknown
    reach = standard_errors(scored)
    try:
        # Recorded rather than ignored, as importing statsmodels turns its warnings on again.
        with warnings.catch_warnings(record=True, action="ignore"), np.errstate(all="ignore"):
            if not in_units and not ((result := fit(None)).bse[:count] < _LARGEST_ERROR).all():
                return unknown
            if in_units or units < len(groups):
                result, reach = fit(groups), standard_errors(scored, units)
            errors = result.bse[:count]
    except (np.linalg.LinAlgError, ValueError):  # as for a column that does not vary
        return unknown
    return result.params[:count, None] + np.outer(errors, [0, -reach, reach])
