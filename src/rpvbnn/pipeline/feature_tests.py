"""Each feature's own effect size and p-value, and the scale on which they are computed."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from rpvbnn.arrays import Floats, Ints, Mask, Reals, dense, slices, some_rows
from rpvbnn.data.outliers import are_outliers
from rpvbnn.data.preparation import VIEW_ROWS, only
from rpvbnn.data.views import MANY_FEATURES, MOST_CODES, Logarithms, has_gaps
from rpvbnn.outcomes.adjustment import adjusters, explains, with_curves
from rpvbnn.pipeline.regressions import Design
from rpvbnn.training.problem import Problem

_MOST_REFERENCES = 2000
_MODE_STEPS = 30
_SETTLED = 1e-3  # a step this small, in standard errors, ends the search for a mode
_MODE_STARTS = np.linspace(0.02, 0.98, 49)  # quantiles of the slopes
# Features that are unchanged as given are the reference, if they are this share of the commonest.
_SHARE_AS_GIVEN = 1 / 3
_CELLS_AT_ONCE = 1 << 20
_CURVES_MATTER = 0.05  # a p-value
_ROUNDING = 1e-3
_GAPS_MATTER = 0.01  # the q-value that some feature's gaps must reach, for any to be tested


def feature_tests(problem: Problem, seen: Mask | None = None) -> tuple[Floats, Floats, str]:
    """Return each encoded column's effect sizes (columns, k) and p-value, and the scale's name.

    A feature is adjusted for the batches and covariates, and a covariate for the batches. If
    `seen` is given, only those rows are tested.
    """
    blocks, name = problem.inputs.blocks, problem.block_set
    if blocks and name not in blocks:
        return _by_block(problem, seen)
    if seen is not None:
        return _of_one_assay(problem, seen)
    if name not in problem.tested:
        problem.tested[name] = _of_one_assay(problem, True)
    return problem.tested[name]


def _of_one_assay(problem: Problem, seen: Mask | bool) -> tuple[Floats, Floats, str]:
    inputs = problem.inputs
    design = Design.of(problem.targets, _confounders(problem), seen)
    logged = problem.main_view == "log" or isinstance(problem.condensed[0].view, Logarithms)
    logged = logged or _is_relative(only(some_rows(problem.encoded, VIEW_ROWS), inputs.measured))
    normalised = logged and inputs.measured.sum() >= MANY_FEATURES
    levels = _sample_levels(problem, design) if normalised else np.zeros(problem.rows)
    designs = [
        design,
        # Whether a value clears the floor of its assay depends on the level, and not in proportion.
        design.adjusted_for(levels) if normalised else design,
        replace(design, adjusters=adjusters(problem.rows, problem.batches)),
    ]
    columns = np.arange(len(inputs.measured))
    sizes = np.empty((len(columns), design.outcome.shape[1]))
    p_values = np.empty(len(columns))
    for chunk in slices(len(columns), problem.rows, _CELLS_AT_ONCE):
        x = np.array(dense(problem.encoded[:, chunk]), dtype=np.float64)
        measured = inputs.measured[chunk]
        least = np.fmin.reduce(x)
        x[:, least == np.fmax.reduce(x)] = np.nan  # a constant, which normalising would make vary
        floored = measured & ((x == least).sum(0) > 1)
        if logged:
            x[:, measured] = _logarithms(x[:, measured], levels)
        if limit := problem.settings.preprocess.wild:
            x[are_outliers(x, limit)] = np.nan
        kinds = np.where(inputs.is_covariate[chunk], 2, floored)
        for kind in np.unique(kinds):
            found = designs[kind].test(x[:, kinds == kind])
            own = columns[chunk][kinds == kind]
            sizes[own] = problem.outcome.effect_sizes(found.correlations, found.differences)
            p_values[own] = found.p_values
    scale = "logarithms" if logged else "values as given"
    scale += " relative to the unchanged features" * bool(normalised)
    if (detection := _detection_tests(problem, designs[1])) is None:
        return sizes, p_values, scale
    own_sizes, own_p = detection
    # Fisher's combination of the two parts, or the only one that could be tested.
    parts = np.stack([p_values, own_p]).clip(1e-300)
    combined = chdtrc(2 * np.isfinite(parts).sum(0), -2 * np.nansum(np.log(parts), axis=0))
    sizes = np.where((own_p < np.nan_to_num(p_values, nan=1))[:, None], own_sizes, sizes)
    return sizes, combined, f"{scale}, and of being detected"


def _by_block(problem: Problem, seen: Mask | None) -> tuple[Floats, Floats, str]:
    """Test each block on its own scale, in all rows that have it."""
    inputs = problem.inputs
    width = problem.likelihood.regressands(problem.targets.labels).shape[1]
    sizes = np.full((len(inputs.measured), width), np.nan)
    p_values = sizes[:, 0].copy()
    scales = {}
    used = [block for block in inputs.blocks if block in problem.block_sets]
    # The block with the most rows comes last, so that it gives the covariates' tests.
    for block in sorted(used, key=lambda block: len(problem.block_sets[block].rows)):
        columns = inputs.narrowed(inputs.blocks[block])[1]
        own = None if seen is None else seen[problem.block_sets[block].rows]
        found = feature_tests(problem.on_blocks(block), own)
        sizes[columns], p_values[columns], scales[block] = found
    named = (f"{s} ({', '.join(b for b in used if scales[b] == s)})" for s in scales.values())
    return sizes, p_values, "; ".join(dict.fromkeys(named))


def _confounders(problem: Problem) -> Floats:
    """The adjusters, with their curves if the outcome follows those; else they cannot confound."""
    straight = problem.adjusters
    curved = with_curves(straight)
    outcome = problem.likelihood.regressands(problem.targets.labels)
    return curved if explains(outcome, straight, curved)[1] < _CURVES_MATTER else straight


def _is_relative(x: Reals) -> bool:
    """Whether the values are counts or shares of a total, however little skewed they are."""
    if x.shape[1] < MANY_FEATURES or not Logarithms.allows(x):
        return False
    values, totals = x[~np.isnan(x)], np.nansum(x, axis=1)
    if (values % 1 == 0).all():
        return len(np.unique(values)) > MOST_CODES
    return bool(totals.std() < _ROUNDING * totals.mean())


def _detection_tests(problem: Problem, design: Design) -> tuple[Floats, Floats] | None:
    """Test whether each feature was measured at all. Returns None if gaps seem to be random."""
    from scipy.stats import false_discovery_control

    count = len(problem.inputs.measured)
    sizes, p_values = np.full((count, design.outcome.shape[1]), np.nan), np.full(count, np.nan)
    for chunk in slices(count, problem.rows, _CELLS_AT_ONCE):
        x = dense(problem.encoded[:, chunk])
        if (gapped := has_gaps(x) & problem.inputs.measured[chunk]).any():
            found = design.test(1.0 - np.isnan(x[:, gapped]))
            sizes[chunk][gapped] = problem.outcome.effect_sizes(
                found.correlations, found.differences
            )
            p_values[chunk][gapped] = found.p_values
    tested = p_values[~np.isnan(p_values)]
    matter = len(tested) and false_discovery_control(tested).min() < _GAPS_MATTER
    return (sizes, p_values) if matter else None


def _logarithms(x: Floats, levels: Floats) -> Floats:
    """A feature with zeros gets half its least positive value added. A negative one is a gap."""
    scaled = x / np.exp(levels)[:, None]
    scaled[x < 0] = np.nan
    least = np.where(scaled > 0, scaled, np.inf).min(0)
    scaled += np.where((x == 0).any(0), np.nan_to_num(least / 2, posinf=1), 0)
    return np.log(scaled, out=scaled)


def _sample_levels(problem: Problem, design: Design) -> Floats:
    """Return the logarithm of each sample's depth or dilution (rows,).

    A sample's mean log ratio to the others measures it, but also rises with the features that the
    outcome raises. That gives all unchanged features one slope on the outcome, so the commonest
    slope is taken out, as in LinDA (Zhou et al., 2022).
    """
    x = dense(problem.encoded[:, _references(problem)]).astype(np.float64)
    logs = np.log(np.where(x > 0, x, np.nan))
    levels = np.zeros(problem.rows)
    with warnings.catch_warnings(action="ignore"):  # of a row or a column without a value
        for _ in range(3):  # with gaps, the features' means depend on the levels
            means = np.nanmean(logs - levels[:, None], axis=0)
            levels = np.nan_to_num(np.nanmean(logs - means, axis=1))
    found = design.test(logs - levels[:, None])
    as_given = -np.nan_to_num(design.test(levels[:, None]).slopes[0])
    modes = map(_commonest, found.slopes.T, found.errors.T, as_given)
    levels = levels + design.outcome @ np.array(list(modes))
    return levels - levels.mean()


def _references(problem: Problem) -> Ints:
    """Choose the features that most samples have, or else the few that are most often there."""
    shares: Reals = (some_rows(problem.encoded, VIEW_ROWS) > 0).mean(0)
    candidates = np.flatnonzero(problem.inputs.measured)
    ranked = candidates[np.argsort(-shares[candidates], kind="stable")]
    common = ranked[: max((shares[candidates] > 0.5).sum(), MANY_FEATURES)]
    return np.sort(common[:: 1 + len(common) // _MOST_REFERENCES])


def _commonest(slopes: Floats, errors: Floats, as_given: float) -> float:
    """Return the slope of the unchanged features: a mode, found by mean shift.

    `as_given` is the slope of a feature that does not change before any normalisation. A mode
    there is no accident, so it need not be the highest.
    """
    tested: Mask = errors > 0
    if not tested.any():
        return 0.0
    slopes = slopes[tested]
    usual = np.median(errors[tested])
    precisions = errors[tested].clip(usual) ** -2
    modes = np.r_[as_given, np.quantile(slopes, _MODE_STARTS)]
    heights = np.zeros(len(modes))
    moving = np.arange(len(modes))
    for _ in range(_MODE_STEPS):
        kernel = np.exp(np.square(slopes - modes[moving, None]) * (-precisions / 2)) + 1e-300
        steps = kernel @ (precisions * slopes) / (kernel @ precisions) - modes[moving]
        modes[moving] += steps
        heights[moving] = kernel.sum(1)
        moving = moving[np.abs(steps) > _SETTLED * usual]
    if abs(modes[0] - as_given) < usual and heights[0] > _SHARE_AS_GIVEN * heights.max():
        return float(modes[0])
    return float(modes[heights.argmax()])
