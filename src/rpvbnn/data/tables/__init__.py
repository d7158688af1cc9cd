"""One reader for every table format: `read_table`."""

from rpvbnn.data.tables.options import ReadOptions
from rpvbnn.data.tables.read import read_table
from rpvbnn.data.tables.table import Table

__all__ = ["ReadOptions", "Table", "read_table"]
