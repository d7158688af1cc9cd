"""Self-contained HTML pages, plots and CSV text of what a fit found."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rpvbnn.report.model_page import model_report
    from rpvbnn.report.search_plots import dimension_png

__all__ = ["dimension_png", "model_report"]
_HOMES = {"dimension_png": "search_plots", "model_report": "model_page"}


def __getattr__(name: str) -> Any:
    # Deferred, so that writing predictions does not import matplotlib and scikit-learn.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
