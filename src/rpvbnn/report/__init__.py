"""Self-contained HTML pages and plots of what a fit found."""

from rpvbnn.report.model_page import model_report
from rpvbnn.report.search_plots import dimension_png

__all__ = ["dimension_png", "model_report"]
