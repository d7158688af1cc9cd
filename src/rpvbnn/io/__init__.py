"""One reader for every table format: `read_table`."""

from rpvbnn.io.options import ReadOptions
from rpvbnn.io.read import read_table
from rpvbnn.io.table import Table

__all__ = ["ReadOptions", "Table", "read_table"]
