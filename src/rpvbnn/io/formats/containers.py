"""Containers of a matrix with its names and the samples' annotations: AnnData and BIOM."""

import importlib
import io
import json
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text
from rpvbnn.io.formats import arrays
from rpvbnn.io.grid import Block, Grid
from rpvbnn.io.notes import Notes, choose
from rpvbnn.io.options import GENES_IN_ROWS, SAMPLES_IN_ROWS, ReadOptions
from rpvbnn.io.source import check_cells, check_size


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"Reading this file needs the package {module}: pip install 'rpvbnn[{extra}]'."
        ) from None


def annotated_block(
    matrix: Any,
    samples: Iterable[Any] | None,
    features: Iterable[Any] | None,
    annotations: Mapping[str, Iterable[Any]],
    options: ReadOptions,
    orientation: str = GENES_IN_ROWS,
) -> Block:
    """`orientation` is that of `matrix`, which may be sparse."""
    numbers = arrays.dense(matrix, options)
    body = Grid.of_numbers(numbers.T if orientation == GENES_IN_ROWS else numbers)
    ids = [""] * body.shape[0] if samples is None else [cell_text(name) for name in samples]
    names = None if features is None else [cell_text(name) for name in features]
    if not all(body.shape) or len(ids) != body.shape[0] or (names and len(names) != body.shape[1]):
        raise InputError(f"The matrix, of shape {numbers.shape}, is empty or lacks some names.")
    texts = {str(key): [cell_text(x) for x in values] for key, values in annotations.items()}
    texts = {key: values for key, values in texts.items() if len(values) == len(ids)}
    return Block(body.blank(options.missing), names, ids, orientation, texts)


def read_hdf5(
    data: bytes, options: ReadOptions, known: Sequence[str] | None, notes: Notes
) -> Block:
    import h5py

    with h5py.File(io.BytesIO(data)) as file:
        _check_datasets(file, options)
        if "obs" in file and "var" in file and not data.startswith(b"MATLAB"):
            return _read_anndata(data, options, notes)
        if "observation/matrix" in file:
            return _biom_block(import_extra("biom", "biom").Table.from_hdf5(file), options)
        return arrays.arrange(arrays.load_hdf5_matlab(file, notes), options, known, notes)


def read_biom_json(data: bytes, options: ReadOptions) -> Block:
    content = json.loads(data)
    if not {"rows", "columns", "data"} <= content.keys():
        raise InputError("This file is JSON, but not BIOM. Save the table as CSV.")
    check_cells(len(content["rows"]), len(content["columns"]), options)
    return _biom_block(import_extra("biom", "biom").Table.from_json(content), options)


def _check_datasets(file: Any, options: ReadOptions) -> None:
    """Refuse a file that unpacks past the limit, or that would have other files read."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    total = 0
    for name, link in links.items():
        item = file[name] if isinstance(link, h5py.HardLink) else link
        is_data = isinstance(item, h5py.Dataset)
        if isinstance(item, h5py.ExternalLink) or (is_data and (item.is_virtual or item.external)):
            raise InputError(f"The variable {name!r} lies in another file. Save it anew.")
        total += math.prod(item.shape or ()) * item.dtype.itemsize if is_data else 0
    check_size(total, options, "The unpacked file")


def _read_anndata(data: bytes, options: ReadOptions, notes: Notes) -> Block:
    anndata = import_extra("anndata", "anndata")
    with warnings.catch_warnings(action="ignore"):  # about old layouts and repeated names
        content = anndata.read_h5ad(io.BytesIO(data))
    layers = {
        name: (matrix, content.var_names)
        for name, matrix in [("X", content.X), *content.layers.items()]
        if name and matrix is not None
    }
    if content.raw is not None:
        layers.setdefault("raw", (content.raw.X, content.raw.var_names))
    matrix, names = layers[choose(list(layers), "matrix", options.matrix, notes)]
    annotations = dict(content.obs.items())
    return annotated_block(matrix, content.obs_names, names, annotations, options, SAMPLES_IN_ROWS)


def _biom_block(table: Any, options: ReadOptions) -> Block:
    records = [record or {} for record in table.metadata() or ()]
    keys = dict.fromkeys(key for record in records for key in record)
    annotations = {key: [record.get(key) for record in records] for key in keys}
    samples, features = np.asarray(table.ids()), np.asarray(table.ids("observation"))
    return annotated_block(table.matrix_data, samples, features, annotations, options)
