"""Decides, for each block, on which values a panel is chosen and fitted."""

import numpy as np

from rpvbnn.arrays import Ints, Reals, dense, some_rows
from rpvbnn.data.panel_values import PanelValues, are_counts, are_diluted, log_depths
from rpvbnn.data.preparation import VIEW_ROWS, measured_blocks
from rpvbnn.data.views import Logarithms
from rpvbnn.outcomes.adjustment import explains
from rpvbnn.training.problem import Problem

# A panel of so many features for each block can spare a second place for a reference.
_TWO_REFERENCES = 5
_SIGNIFICANCE = 0.01


def panel_values(problem: Problem, size: int) -> PanelValues:
    """Learn the values of all measurements, and note if they must follow the depth."""
    inputs, views = problem.inputs, problem.settings.preprocess.views
    rows = np.linspace(0, problem.rows - 1, len(some_rows(problem.encoded, VIEW_ROWS))).astype(int)
    x = dense(problem.encoded[rows])
    owners = inputs.block_of[inputs.measured].clip(0)
    present = inputs.present(x).T if inputs.blocks else [np.ones(len(x), dtype=bool)]
    references = 0 if size == 1 else 1 if size < _TWO_REFERENCES * len(present) else 2
    blocks = []
    for block, (own, has) in enumerate(zip(measured_blocks(x, inputs), present, strict=True)):
        may_log = "log" in views and own.size > 0 and Logarithms.allows(own)
        has_depth = are_counts(own) or _is_technical(problem, own, rows[has])
        relative = may_log and has_depth
        logged = relative or (may_log and ("raw" not in views or Logarithms.suits(own)))
        blocks.append(PanelValues.of(own, block, logged=logged, references=references * relative))
        if has_depth and not blocks[-1].is_reference.any():
            problem.notes["depth"] = (
                "This panel has no reference feature, so its values follow each sample's depth or "
                "dilution, and suit only samples that are measured as these were. A reference "
                "needs a second place in the panel, and the view log."
            )
    fields = {name: np.concatenate([vars(one)[name] for one in blocks]) for name in vars(blocks[0])}
    return PanelValues(**fields).keeping(np.argsort(np.argsort(owners, kind="stable")))


def _is_technical(problem: Problem, x: Reals, rows: Ints) -> bool:
    """Say whether intensities share a dilution. One that follows the outcome may be the signal."""
    if not are_diluted(x):
        return False
    outcome = problem.likelihood.regressands(problem.targets.labels)[rows]
    known = problem.adjusters[rows]
    return explains(log_depths(x)[:, None], known, np.c_[known, outcome])[1] > _SIGNIFICANCE
