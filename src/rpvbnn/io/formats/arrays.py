"""MATLAB and NPZ files: a matrix, with vectors of labels and names beside it."""

import io
import math
import struct
import warnings
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text
from rpvbnn.io.grid import Block, Grid
from rpvbnn.io.names import examples, find_name, fold, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, SAMPLES_IN_ROWS, ReadOptions
from rpvbnn.io.source import MEGABYTE, check_cells, check_size

_MATRIX_NAMES = ("x", "data", "fea", "features")
_LABEL_NAMES = ("y", "labels", "label", "gnd", "class", "target")
_FEATURE_NAMES = ("featurenames", "features", "genenames", "genes", "columns")
_SAMPLE_NAMES = ("sampleids", "samplenames", "samples", "ids", "id")
_COMPRESSED = 15
_UNREAD = "Variables that cannot be read"
_UNREAD_ADVICE = "save strings with cellstr, and tables and structs as arrays"

Variables = dict[str, Any]  # arrays, dense or sparse


def load_npz(data: bytes, notes: list[str]) -> Variables:
    """The arrays that can be read without running a pickle."""
    variables = {}
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        for name in archive.files:
            try:
                variables[name] = np.asarray(archive[name])
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                advice = (
                    f"The array {name!r} holds pickled objects, which are not safe to load. "
                    "Save it with .astype(str) or .astype(float)."
                )
                if _key(name) in _MATRIX_NAMES + _LABEL_NAMES + _FEATURE_NAMES:
                    raise InputError(advice) from None
                notes.append(advice)
    return variables


def load_matlab(data: bytes, options: ReadOptions, notes: Notes) -> Variables:
    """The numeric, character and cell arrays of a MATLAB file before v7.3."""
    from scipy.io import loadmat

    _check_matlab_size(data, options)
    with warnings.catch_warnings(action="ignore"):  # about the variables that it cannot name
        loaded = {k: v for k, v in loadmat(io.BytesIO(data)).items() if not k.startswith("__")}
    variables = {
        name: _cell_texts(value) if value.dtype == object else value
        for name, value in loaded.items()
        if hasattr(value, "dtype") and value.dtype.names is None
    }
    notes.leave_out(_UNREAD, [name for name in loaded if name not in variables], _UNREAD_ADVICE)
    return variables


def _check_matlab_size(data: bytes, options: ReadOptions) -> None:
    """Each variable is compressed on its own, behind its type and its length."""
    at, size = 128, 0
    while at + 8 <= len(data):
        kind, length = struct.unpack_from("<II" if data[126:128] == b"IM" else ">II", data, at)
        at += 8 + length
        stream, rest = zlib.decompressobj(), data[at - length : at] if kind == _COMPRESSED else b""
        while rest:
            size += len(stream.decompress(rest, 32 * MEGABYTE))
            check_size(size, options, "The unpacked file")
            rest = stream.unconsumed_tail


def load_hdf5_matlab(file: Any, notes: Notes) -> Variables:
    """The same of a v7.3 file, which is HDF5 with every array transposed."""
    import h5py
    from scipy.sparse import csc_array

    def read(dataset: h5py.Dataset) -> np.ndarray:
        if dataset.attrs.get("MATLAB_empty") or not isinstance(dataset, h5py.Dataset):
            return np.array([])
        array = np.asarray(dataset[()]).T
        if cell_text(dataset.attrs.get("MATLAB_class")) == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        if h5py.check_ref_dtype(dataset.dtype):
            return _cell_texts(read(dataset.file[reference]) for reference in array.ravel())
        return array

    variables: Variables = {}
    items = {name: item for name, item in file.items() if item and not name.startswith("#")}
    for name, item in items.items():
        if "MATLAB_object_decode" in item.attrs:  # tables, strings: an undocumented encoding
            continue
        if isinstance(item, h5py.Dataset):
            variables[name] = read(item)
        elif "MATLAB_sparse" in item.attrs and "data" in item:
            parts = tuple(read(item[part]).ravel() for part in ("data", "ir", "jc"))
            shape = (int(item.attrs["MATLAB_sparse"]), len(parts[2]) - 1)
            variables[name] = csc_array(parts, shape=shape)
    notes.leave_out(_UNREAD, [name for name in items if name not in variables], _UNREAD_ADVICE)
    return variables


def arrange(
    variables: Variables, options: ReadOptions, known: Sequence[str] | None, notes: list[str]
) -> Block:
    """Find the matrix, turn it so that samples are in rows, and attach the vectors."""
    name = _matrix_name(variables, options)
    matrix = dense(variables[name], options)
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf" or not matrix.size:
        raise InputError(
            f"{name!r} must be a matrix of real numbers, not {matrix.dtype} of shape "
            f"{matrix.shape}. Name another variable with --matrix."
        )
    matrix = np.atleast_2d(matrix)
    others = {key: dense(value, options) for key, value in variables.items() if key != name}
    vectors = {key: texts for key, value in others.items() if (texts := _vector(value))}
    label = _first(others, [_key(options.label)] if options.label else _LABEL_NAMES)
    if options.labels:
        label = None
    if label is not None and label not in vectors:
        raise InputError(
            f"{label!r} must hold one label for each sample, but its shape is "
            f"{others[label].shape}. Name another variable with --label."
        )

    orientation = options.orientation
    if orientation is None:
        rows, columns = matrix.shape
        if label is not None:
            flipped = rows != len(vectors[label]) == columns
        else:
            flipped = known is not None and columns != len(known) == rows
        orientation = GENES_IN_ROWS if flipped else SAMPLES_IN_ROWS
    if orientation == GENES_IN_ROWS:
        matrix = matrix.T
    n_samples, n_features = matrix.shape
    if label is not None and len(vectors[label]) != n_samples:
        raise InputError(
            f"{label!r} has {len(vectors[label])} labels, but {name!r} has {n_samples} samples "
            f"and {n_features} features. Check --label, --matrix and --orientation."
        )
    notes.append(f"The features are the variable {name!r} (--matrix).")

    annotations = {key: texts for key, texts in vectors.items() if len(texts) == n_samples}
    names = _first([key for key in vectors if len(vectors[key]) == n_features], _FEATURE_NAMES)
    ids = _first(annotations, _SAMPLE_NAMES)
    return Block(
        Grid.of_numbers(matrix).blank(options.missing),
        None if names is None else vectors[names],
        ids=[""] * n_samples if ids is None else vectors[ids],
        orientation=orientation,
        annotations={key: texts for key, texts in annotations.items() if key not in (names, ids)},
        label=label,
    )


def _key(name: str) -> str:
    return fold(name).replace("_", "")


def _first(names: Iterable[str], keys: Sequence[str]) -> str | None:
    return next((name for key in keys for name in names if _key(name) == key), None)


def _matrix_name(variables: Variables, options: ReadOptions) -> str:
    names = list(variables)
    if options.matrix is not None:
        at = find_name(options.matrix, names, "--matrix")
        if at is None:
            raise unknown_name(options.matrix, names, "--matrix")
        return names[at]
    matrices = [name for name, value in variables.items() if sum(n > 1 for n in value.shape) == 2]
    if usual := _first(names, ["x"]) or _first(matrices, _MATRIX_NAMES):
        return usual
    if len(matrices) == 1:
        return matrices[0]
    raise InputError(
        f"It is not clear which variable holds the features: {examples(names, 8) or 'none'} "
        "could be read. Name it with --matrix. MATLAB tables and structs must be saved as arrays."
    )


def dense(array: Any, options: ReadOptions) -> np.ndarray:
    check_cells(math.prod(array.shape[:1]), math.prod(array.shape[1:]), options)
    if isinstance(array, np.ndarray):
        return array
    array = array.tocsc()
    array.check_format()  # indices out of range would be written out of bounds
    return array.toarray()


def _cell_texts(cells: Iterable[Any]) -> np.ndarray:
    items = cells.ravel() if isinstance(cells, np.ndarray) else cells
    return np.array([cell_text(np.ravel(item)[0]) if np.size(item) else "" for item in items])


def _vector(array: np.ndarray) -> list[str] | None:
    """A vector's values as texts; for rows of indicators, the number of each row's class."""
    if sum(length > 1 for length in array.shape) <= 1:
        return [cell_text(value) for value in array.ravel().tolist()]
    if array.ndim == 2 and array.dtype.kind in "biuf":
        indicators = array.T if array.shape[0] < array.shape[1] else array
        if np.isin(indicators, (0, 1)).all() and (indicators.sum(axis=1) == 1).all():
            return [str(at + 1) for at in indicators.argmax(axis=1)]
    return None
