"""The features that a model was fitted on, and how a user's table becomes a matrix of numbers."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from rpvbnn.arrays import Floats, Ints, Mask, Matrix, dense, row_chunks
from rpvbnn.data import limits
from rpvbnn.data.dataset import Blocks, Features
from rpvbnn.errors import InputError
from rpvbnn.io.cells import MISSING_NUMBER, TRUTHS, cell_text, clean_levels, limit_of
from rpvbnn.io.matching import match_names
from rpvbnn.io.names import examples, fold, make_unique, numbered

_MIN_OVERLAP = 0.5
_MAX_LEVELS = 1000
_MAX_CODES = 10
_FILLS = {True: "set to 0", False: "imputed with their training mean"}
_ZERO_ADVICE = "fill them with 0 (predict --absent zero) if they were never detected"


@dataclass(frozen=True)
class FeatureSchema:
    """Input columns by name, and the levels of those that are one-hot encoded.

    Attributes:
        names: The input columns, unique.
        levels: For each text column, its levels in the order of the encoded columns.
        named: Whether columns are matched by name. If not, they are matched by position.
    """

    names: tuple[str, ...]
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    named: bool = True

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> Self:
        """Find the columns and levels of the training rows."""
        names = _column_names(frame)
        levels = {}
        for at in np.flatnonzero(~_numeric_mask(frame)).tolist():
            if found := _learn_levels(frame.iloc[:, at], names[at]):
                levels[names[at]] = found
        return cls(tuple(names), levels)

    @classmethod
    def unnamed(cls, n_features: int) -> Self:
        """Make the schema of a plain array, whose columns are matched by position."""
        return cls(tuple(numbered(n_features)), named=False)

    @cached_property
    def encoded_names(self) -> tuple[str, ...]:
        """The columns that `encode` returns, such as `age`, `sex=F`, `sex=M`."""
        encoded: list[str] = []
        for name in self.names:
            encoded += [f"{name}={level}" for level in self.levels.get(name, ())] or [name]
        return tuple(make_unique(encoded))

    @cached_property
    def sources(self) -> np.ndarray:
        """The input column of each encoded column: (encoded,)."""
        widths = [len(self.levels[name]) if name in self.levels else 1 for name in self.names]
        return np.repeat(np.arange(len(self.names)), widths)

    def align(
        self, frame: pd.DataFrame, importances: np.ndarray | None = None, zero: bool = False
    ) -> pd.DataFrame:
        """Give the frame exactly the model's columns, and warn if that took more than sorting.

        Absent features become NaN, or 0 if `zero`. `importances` are the shares of `names`.
        """
        found, remarks = self._locate(frame, importances, zero)
        _warn(remarks)
        aligned = frame.set_axis(range(frame.shape[1]), axis=1).reindex(
            columns=found, fill_value=0.0 if zero else np.nan
        )
        return aligned.set_axis(list(self.names), axis=1)

    def absent(self, frame: pd.DataFrame) -> Mask:
        """Mark the encoded columns whose feature the frame lacks."""
        return (match_names(self.names, _column_names(frame)).found < 0)[self.sources]

    def encode(self, frame: pd.DataFrame, importances: np.ndarray | None = None) -> np.ndarray:
        """Convert the frame to floats (rows, encoded), with NaN for missing values.

        Absent features and unseen levels become NaN, with one warning for all of them.
        """
        found, remarks = self._locate(frame, importances, zero=False)
        present = found >= 0
        starts = np.searchsorted(self.sources, np.arange(len(self.names)))
        is_text = np.array([name in self.levels for name in self.names], dtype=bool)
        plain = present & ~is_text
        plain[plain] = _numeric_mask(frame)[found[plain]]

        encoded = np.full((len(frame), len(self.sources)), np.nan)
        encoded[:, starts[plain]] = _to_floats(frame, found[plain])
        unseen: list[str] = []
        for at in np.flatnonzero(present & ~plain).tolist():
            name, column = self.names[at], frame.iloc[:, found[at]]
            if name in self.levels:
                indicators, new = _one_hot(column, self.levels[name])
                encoded[:, starts[at] : starts[at] + indicators.shape[1]] = indicators
                unseen += [f"{name}={level}" for level in new]
            else:
                encoded[:, starts[at]], words = _parse_numbers(column)
                if isinstance(column.dtype, pd.CategoricalDtype):  # empty in the training rows
                    unseen += sorted({f"{name}={level}" for level in column[words]})
                elif words.any():
                    raise _stray_text(column, name, words)

        if (infinite := np.isinf(encoded)).any():
            row, at = np.argwhere(infinite)[0]
            raise InputError(
                f"Row {cell_text(frame.index[row])!r}, column {self.encoded_names[at]!r} holds "
                "infinity. Replace it with a number, or with NaN to have it imputed."
            )
        if unseen:
            remarks.append(
                f"Values not seen in training are treated as missing: {examples(unseen)}."
            )
        _warn(remarks)
        return encoded

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        levels = {name: tuple(texts) for name, texts in stored["levels"].items()}
        return cls(tuple(stored["names"]), levels, stored["named"])

    def _locate(
        self, frame: pd.DataFrame, importances: np.ndarray | None, zero: bool
    ) -> tuple[np.ndarray, list[str]]:
        """Find the frame's column for each of `names`, or -1. Also returns warnings about that."""
        if not self.named:
            if frame.shape[1] != len(self.names):
                raise InputError(
                    f"The model was fitted on {len(self.names)} unnamed features, so it needs "
                    f"as many in the same order; the data has {frame.shape[1]}."
                )
            return np.arange(len(self.names)), []
        columns = _column_names(frame)
        match = match_names(self.names, columns)
        found = match.found
        remarks = match.notes("Features") if match.is_loose else []
        absent = [self.names[at] for at in np.flatnonzero(found < 0)]
        count = len(self.names) - len(absent)
        # A table that omits undetected features may be narrow, but half of its names must match.
        if count < _MIN_OVERLAP * (min(len(self.names), len(columns)) if zero else len(self.names)):
            others = [columns[at] for at in np.setdiff1d(np.arange(len(columns)), found)]
            raise InputError(
                f"The data has only {count} of the model's {len(self.names)} features, and at "
                f"least half are needed. The model expects {examples(absent)}; the data has "
                f"{examples(others or columns)}. Use the same feature names as in training"
                + (f", or {_ZERO_ADVICE}." if 2 * count >= len(columns) else ".")
            )
        if absent:
            share = 0 if importances is None else importances[found < 0].sum()
            remarks.append(
                f"{len(absent)} of the model's {len(self.names)} features"
                + ("" if importances is None else f", with {share:.1%} of its importance,")
                + f" are missing from the data and will be {_FILLS[zero]}: {examples(absent)}."
                + ("" if zero else f" Or {_ZERO_ADVICE}.")
            )
        if frame.columns.has_duplicates and (np.diff(found[found >= 0]) < 0).any():
            repeated = examples(frame.columns[frame.columns.duplicated()].unique())
            remarks.append(f"Only their order tells the features of one name apart: {repeated}.")
        return found, remarks


def _warn(remarks: list[str]) -> None:
    if remarks:
        warnings.warn(" ".join(remarks), stacklevel=3)


def _column_names(frame: pd.DataFrame) -> list[str]:
    return make_unique([cell_text(name) for name in frame.columns.tolist()])


def _numeric_mask(frame: pd.DataFrame) -> np.ndarray:
    return np.array([dtype.kind in "biuf" for dtype in frame.dtypes.tolist()], dtype=bool)


def _to_floats(frame: pd.DataFrame, columns: np.ndarray) -> np.ndarray:
    if not np.array_equal(columns, np.arange(frame.shape[1])):
        frame = frame.take(columns, axis=1)
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def _texts(column: pd.Series) -> list[str]:
    return [cell_text(value) for value in column.tolist()]


def _parse_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Parse an untyped column. Returns its numbers, and a mask of the cells that hold words."""
    numbers = np.full(len(column), np.nan)
    words = np.zeros(len(column), dtype=bool)
    for row, text in enumerate(_texts(column)):
        if (limit := limit_of(text, str(column.name))) is not None:
            numbers[row] = limit
        elif (key := fold(text)) not in MISSING_NUMBER:
            digits, unit = key.removesuffix("%").replace("_", "?"), 100 if key[-1] == "%" else 1
            try:
                numbers[row] = TRUTHS[key] if key in TRUTHS else float(digits) / unit
            except ValueError:
                words[row] = True
    return numbers, words


def _stray_text(column: pd.Series, name: str, words: np.ndarray) -> InputError:
    row = int(words.argmax())
    return InputError(
        f"Row {cell_text(column.index[row])!r}, column {name!r} holds the text "
        f"{examples([column.iloc[row]])} where a number is expected. Correct it or make it NaN."
    )


def _learn_levels(column: pd.Series, name: str) -> tuple[str, ...]:
    """Find the levels of a column of a non-numeric type. One that holds numbers has none."""
    if column.dtype.kind in "mMc":
        raise InputError(
            f"Column {name!r} has the type {column.dtype}. Convert it to real numbers or drop it."
        )
    if not isinstance(column.dtype, pd.CategoricalDtype):
        numbers, words = _parse_numbers(column)
        marked = limits.is_marked(numbers)
        known = numbers[~(np.isnan(numbers) | marked)]
        are_bands = not len(known) and len(set(numbers[marked])) > 1  # as "<50" and ">50" are
        if not (words.any() or are_bands):
            return ()
        # Whole numbers of a few kinds, such as stages 1, 2 and 3b, can be levels.
        measured = len(np.unique(known)) > _MAX_CODES or (np.floor(known) < known).any()
        if measured and len(known) > words.sum():
            raise _stray_text(column, name, words)
    levels = tuple(sorted(filter(None, set(clean_levels(_texts(column), keep_case=True)))))
    if len(levels) > _MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels)} different texts, too many to encode (the limit "
            f"is {_MAX_LEVELS}). Drop it, or make it the index if it holds sample ids."
        )
    if len(levels) == len(column) > _MAX_CODES:
        warnings.warn(
            f"Column {name!r} has another text in every row. If it holds sample ids, drop it.",
            stacklevel=2,
        )
    return levels


def _one_hot(column: pd.Series, levels: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """Return the indicators (rows, levels), and the texts that match no level."""
    exact = {level: at for at, level in enumerate(levels)}
    texts = _texts(column)
    alike = Counter(map(fold, levels))
    loose = {fold(level): at for level, at in exact.items() if alike[fold(level)] == 1}
    codes = np.array([exact.get(text, loose.get(fold(text), -1)) for text in texts], dtype=np.intp)
    indicators = (codes[:, None] == np.arange(len(levels))).astype(np.float64)
    indicators[codes < 0] = np.nan
    unknown = {texts[row] for row in np.flatnonzero(codes < 0)}
    return indicators, sorted(text for text in unknown if fold(text) not in MISSING_NUMBER)


def _named_blocks(
    blocks: Blocks, names: Sequence[str], covariates: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Give each block's features by name, in the table's order and without any covariate."""
    if not (isinstance(blocks, Mapping) and blocks and all(map(str.strip, map(str, blocks)))):
        raise InputError('blocks must name the columns of each assay, as in {"rna": [...]}.')
    places = {name: at for at, name in enumerate(names)}
    owners: dict[int, str] = {}
    for block, columns in blocks.items():
        given = range(len(names))[columns] if isinstance(columns, slice) else columns
        given = np.atleast_1d(np.array(given, dtype=object)).tolist()
        if len(given) == len(names) and all(isinstance(one, bool | np.bool_) for one in given):
            given = np.flatnonzero(given).tolist()
        # A number is a position, unless the table has columns that are named by these numbers.
        by_name = all(cell_text(column) in places for column in given)
        for column in given:
            is_position = isinstance(column, Integral) and not by_name
            at = int(column) if is_position else places.get(cell_text(column), -1)
            if not 0 <= at < len(names):
                raise InputError(
                    f"The block {block!r} lists {column!r}, which is not among the {len(names):,} "
                    f"columns ({examples(names)}). Give their names, or their positions from 0."
                )
            if owners.setdefault(at, str(block)) != str(block):
                raise InputError(
                    f"The feature {names[at]!r} is in both of the blocks {owners[at]!r} and "
                    f"{block!r}. If they are two columns, rename one or give their positions."
                )
    kept = [(owners[at], names[at]) for at in sorted(owners) if names[at] not in covariates]
    found = {str(b): tuple(name for owner, name in kept if owner == str(b)) for b in blocks}
    if empty := [block for block, own in found.items() if not own]:
        raise InputError(f"The block {empty[0]!r} has no feature. List its columns, or drop it.")
    return found


@dataclass(frozen=True, eq=False)
class Inputs:
    """A table's columns, with its covariates and blocks. Its masks are over encoded columns."""

    schema: FeatureSchema
    covariates: tuple[str, ...] = ()
    ends: Floats | None = None  # (2, encoded): the values below and above an assay's limits
    blocks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each one's features
    limit_cells: int = 0  # how many training cells lay beyond a limit; not stored

    @classmethod
    def learn(
        cls, table: Features, covariates: Sequence[str | int] = (), blocks: Blocks | None = None
    ) -> Self:
        """Find a table's columns. Covariates and blocks give names, or positions from 0."""
        named = isinstance(table, pd.DataFrame)
        schema = FeatureSchema.learn(table) if named else FeatureSchema.unnamed(table.shape[1])
        by_place = dict(enumerate(schema.names))
        names = [by_place.get(c, str(c)) if isinstance(c, int) else c for c in covariates]
        if unknown := [name for name in names if name not in schema.names]:
            raise InputError(
                f"The covariates {examples(unknown)} are not among the features, which are "
                f"{examples(schema.names)}. Give their names, or their positions from 0."
            )
        if set(names) == set(schema.names):
            raise InputError("Every feature is a covariate. Leave the covariates unnamed.")
        found = {} if blocks is None else _named_blocks(blocks, schema.names, names)
        return cls(schema, tuple(dict.fromkeys(names)), blocks=found)

    @cached_property
    def block_of(self) -> Ints:
        """Each encoded column's index among the blocks, or -1."""
        places = {name: at for at, names in enumerate(self.blocks.values()) for name in names}
        return np.array([places.get(name, -1) for name in self.schema.names])[self.schema.sources]

    @property
    def feature_blocks(self) -> list[str]:
        """The block of each input column, or ""."""
        owners = {name: block for block, names in self.blocks.items() for name in names}
        return [owners.get(name, "") for name in self.schema.names]

    @property
    def titles(self) -> list[str]:
        """The input columns' names, each after that of its block, as in `rna:TP53`."""
        pairs = zip(self.feature_blocks, self.schema.names, strict=True)
        return [f"{b}:{name.removeprefix(f'{b}:')}" if b else name for b, name in pairs]

    def present(self, x: Matrix) -> Mask:
        """Mark the blocks (rows, blocks) in which each encoded row has any value."""
        owned = (self.block_of[:, None] == np.arange(len(self.blocks))).astype(np.float32)
        return np.vstack([~np.isnan(dense(x[chunk])) @ owned > 0 for chunk in row_chunks(x)])

    @cached_property
    def is_covariate(self) -> Mask:
        return self._mask(set(self.covariates))

    @cached_property
    def measured(self) -> Mask:
        """Which columns are measurements: neither a category nor a covariate."""
        return ~self._mask({*self.covariates, *self.schema.levels}) & ~self.unused

    @cached_property
    def unused(self) -> Mask:
        """Where there are blocks, the columns that are in none and are no covariate."""
        return (self.block_of < 0) & ~self.is_covariate & bool(self.blocks)

    def narrowed(self, features: Iterable[str]) -> tuple[Self, Ints]:
        """Keep only these features and the covariates. Also returns their encoded positions."""
        wanted = {*features, *self.covariates}
        schema = self.schema
        names = tuple(name for name in schema.names if name in wanted)
        levels = {name: texts for name, texts in schema.levels.items() if name in wanted}
        kept = np.flatnonzero(self._mask(wanted))
        ends = None if self.ends is None else self.ends[:, kept]
        blocks = {b: tuple(n for n in own if n in wanted) for b, own in self.blocks.items()}
        blocks = {block: own for block, own in blocks.items() if own}
        narrow = FeatureSchema(names, levels, schema.named)
        return type(self)(narrow, self.covariates, ends, blocks), kept

    def with_limits(self, train: Features, wanted: bool = True) -> tuple[Self, Matrix]:
        """Learn what stands for a value beyond the assay's limits. Also encodes the rows."""
        marked = self._marked(train)
        learnt = replace(self, ends=limits.learn_ends(marked) if wanted else None)
        filled = limits.filled(marked, learnt.ends)
        count = 0 if filled is marked else int(limits.is_marked(dense(marked)).sum())
        return replace(learnt, limit_cells=count), self._only_used(filled)

    def encode(self, features: Features, importances: Floats | None = None) -> Matrix:
        """Convert a table to a matrix (rows, encoded features), with NaN for missing values."""
        return self._only_used(limits.filled(self._marked(features, importances), self.ends))

    def _only_used(self, x: Matrix) -> Matrix:
        return np.where(self.unused, np.nan, dense(x)) if self.unused.any() else x

    def _with_absent_blocks(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add empty columns for any whole block, or unused column, that the frame lacks."""
        if not (self.blocks and self.schema.named):
            return frame
        lacks = self.schema.absent(frame)
        absent = [at for at in range(len(self.blocks)) if lacks[self.block_of == at].all()]
        if len(absent) == len(self.blocks):
            return frame  # for `encode` to refuse
        if absent and frame.shape[1] > len(set(self.schema.sources[~lacks])):
            names = examples([[*self.blocks][at] for at in absent])
            _warn([f"No column has a name from the blocks {names}, so they are taken as absent."])
        added = np.unique(
            self.schema.sources[lacks & (np.isin(self.block_of, absent) | self.unused)]
        )
        columns = [self.schema.names[at] for at in added]
        return (
            pd.concat([frame, pd.DataFrame(np.nan, frame.index, columns)], axis=1)
            if columns
            else frame
        )

    def _marked(self, features: Features, importances: Floats | None = None) -> Matrix:
        schema = self.schema
        if not isinstance(features, pd.DataFrame) and features.shape[1] != len(schema.names):
            raise InputError(
                f"The model takes {len(schema.names)} features; got {features.shape[1]}. "
                "Pass a DataFrame to have them matched by name."
            )
        if not isinstance(features, pd.DataFrame) and schema.levels:
            features = pd.DataFrame(dense(features), columns=list(schema.names), copy=False)
        if isinstance(features, pd.DataFrame):
            return schema.encode(self._with_absent_blocks(features), importances)
        if features.dtype.kind != "f":
            features = features.astype(np.float64)
        if not scipy.sparse.issparse(features) or np.isinf(features.data).any():
            for chunk in row_chunks(features):
                if (infinite := np.isinf(dense(features[chunk]))).any():
                    row, column = np.argwhere(infinite)[0]
                    raise InputError(
                        f"Row {chunk.start + row + 1} has an infinite value for "
                        f"{schema.encoded_names[column]}; mark it as missing."
                    )
        return features

    def _mask(self, names: set[str]) -> Mask:
        return np.array([name in names for name in self.schema.names])[self.schema.sources]
