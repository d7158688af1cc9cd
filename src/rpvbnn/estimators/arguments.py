"""Convert what an estimator is given: tables of any library, and the values beside their rows."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rpvbnn.arrays import Floats, Ints, Mask
from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text
from rpvbnn.io.matching import match_names
from rpvbnn.io.names import examples

_PANDAS = (pd.DataFrame, pd.Series)
_MOST_FOLDS = 10  # the last fold of a default index starts at under so many times its length


def as_table(table: Any) -> Any:
    """Make a DataFrame of any table with column names. Masked cells become missing ones."""
    if isinstance(table, _PANDAS):
        return table
    if hasattr(table, "__arrow_c_stream__"):  # Arrow's protocol, which polars and DuckDB speak too
        try:
            return pa.table(table).to_pandas()
        except pa.ArrowInvalid as error:
            raise InputError(f"A table with named columns is needed. {error}.") from error
    return _unmasked(table)


def beside(table: Any, values: Any, name: str) -> Any:
    """Put the argument `name` in the order of the table's rows, by id if both have ids."""
    if not (isinstance(table, pd.DataFrame) and isinstance(values, _PANDAS)):
        return _unmasked(values)
    ids, own = table.index, values.index
    if ids.nlevels > 1 and None not in own.names and {*own.names} <= {*ids.names}:
        ids = ids.to_frame(index=False).set_index(list(own.names)).index
    if ids.equals(own):
        return values
    places = _places(ids, own)
    found = places >= 0
    default = _is_default(ids) or _is_default(own)
    if default or (not found.all() and _split_from_default(ids, own, found)):
        shared = found.all() if default else found.any()
        if shared and len(ids) == len(own) and (places != np.arange(len(ids)))[found].any():
            warnings.warn(
                f"X and {name} number their rows differently, and are matched by position. If the "
                f"numbers are ids, name both indexes; if not, pass {name}.to_numpy().",
                stacklevel=3,
            )
        return values
    if not found.all():
        raise InputError(
            f"The index of {name} lacks {(~found).sum():,} of the {len(ids):,} ids of X: "
            f"{examples(ids[~found])}. Give both the same ids, in the same order if they are to be "
            f"split; or pass {name}.to_numpy() to match by position."
        )
    _refuse_conflicts(values, own[places], name)
    return values.iloc[places]


def as_numbers(values: Any) -> Floats:
    """Convert values to floats, and timedeltas to days. Raises TypeError or ValueError."""
    array = np.asarray(_unmasked(values))
    kind = pd.api.types.infer_dtype(array.ravel())
    if kind.startswith("date"):
        raise TypeError("A date is no number.")
    if kind.startswith("timedelta"):
        days = pd.to_timedelta(array.ravel()) / pd.Timedelta(days=1)
        return days.to_numpy().reshape(array.shape)
    return np.where(pd.isna(array), np.nan, array).astype(np.float64)


def _unmasked(values: Any) -> Any:
    """Make a DataFrame of a structured array, and missing values of an array's masked cells."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.names and values.ndim == 1:
        return pd.DataFrame({name: _unmasked(values[name]) for name in values.dtype.names})
    if not np.ma.isMaskedArray(values):
        return values
    data, mask = np.ma.getdata(values), np.ma.getmaskarray(values)
    if not mask.any():
        return data
    if data.dtype.kind in "mM":
        return np.where(mask, np.array("NaT", data.dtype), data)
    return np.where(mask, np.nan, data if data.dtype.kind in "biuf" else data.astype(object))


def _places(ids: pd.Index, own: pd.Index) -> Ints:
    """Find where each of `ids` first stands in `own`, or -1. They are compared as text."""
    codes, wanted = pd.factorize(pd.Index([*map(cell_text, ids)], dtype=object))
    present, first = np.unique([*map(cell_text, own)], return_index=True)
    found = match_names(wanted.tolist(), present.tolist(), loose=False).found
    return np.append(first, -1)[found[codes]]


def _is_row_numbers(index: pd.Index) -> bool:
    return index.name is None and index.dtype.kind in "iu"


def _is_default(index: pd.Index) -> bool:
    return _is_row_numbers(index) and index.equals(pd.RangeIndex(len(index)))


def _split_from_default(ids: pd.Index, own: pd.Index, found: Mask) -> bool:
    """Say whether one index may be what cross-validation has left of a default one."""
    numbers = [index for index in (ids, own) if _is_row_numbers(index)]
    if len(ids) != len(own) or not numbers:
        return False
    # Numbers that start far from 0, and that the other side shares, are ids.
    return not found.any() or min(index.min() for index in numbers) < _MOST_FOLDS * len(ids)


def _refuse_conflicts(values: Any, used: pd.Index, name: str) -> None:
    """Refuse an id that repeats with different values, as nothing says which row is whose."""
    repeats = values.index.duplicated()
    if not repeats.any():
        return
    cells = pd.DataFrame(values).reset_index(drop=True)
    differs = ~cells.assign(_id=pd.factorize(values.index)[0]).duplicated().to_numpy()
    if (conflicts := repeats & differs & values.index.isin(used)).any():
        raise InputError(
            f"The index of {name} repeats {examples(values.index[conflicts].unique())} with "
            "different values, and is not that of X. Give each row its own id, or pass "
            f"{name}.to_numpy() to match by position."
        )
