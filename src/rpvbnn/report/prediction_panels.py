"""The panels on predictions whose outcomes are known, for whichever kind of outcome."""

from rpvbnn.evaluation.outcomes import Outcomes
from rpvbnn.report.class_panels import class_panels
from rpvbnn.report.number_panels import number_panels
from rpvbnn.report.page import Panel
from rpvbnn.report.predictions import Predicted
from rpvbnn.report.survival_panels import survival_panels

_PANELS = {"classification": class_panels, "regression": number_panels, "survival": survival_panels}


def prediction_panels(outcomes: Outcomes, predicted: Predicted | None = None) -> list[Panel]:
    """With one model's `predicted` of the same rows, also those on its sets or intervals."""
    return _PANELS[outcomes.likelihood.task](outcomes, predicted)
