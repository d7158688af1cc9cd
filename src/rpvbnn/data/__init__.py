"""Data modules, simulations, splits and preprocessing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rpvbnn.data.modules import ImageData, RowsDataModule, SimulationData, TableData

__all__ = ["ImageData", "RowsDataModule", "SimulationData", "TableData"]


def __getattr__(name: str) -> Any:
    # Deferred, so that predicting does not import Lightning.
    if name in __all__:
        return getattr(import_module("rpvbnn.data.modules"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
