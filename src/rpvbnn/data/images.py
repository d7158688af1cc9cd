"""MNIST and Fashion-MNIST, from a local folder or downloaded through torchvision."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset
from rpvbnn.errors import AbsentDataError, InputError

_FOLDERS = {"mnist": "MNIST", "fashion_mnist": "FashionMNIST"}
_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Both sets have the same file names and shapes. These are the CRC-32 of each file's first values.
_OPENINGS = {
    "mnist": (0x90A92752, 0x37F4B643, 0x7EB3CD06, 0x73EFC6E7),
    "fashion_mnist": (0xF270BEB5, 0xDAE12556, 0x52830860, 0x62B41E5C),
}
_OPENING = 28 * 28


def load_images(name: str, root: Path, *, download: bool = True) -> tuple[Dataset, Dataset]:
    """Return the standard training and test rows, with pixels in [0, 1]."""
    try:
        files = read_set(name, root)
    except AbsentDataError as absent:
        if not download:
            raise
        _download(name, root, str(absent))
        files = read_set(name, root)
    train_x, train_y, test_x, test_y = files.values()
    return _dataset(train_x, train_y, root), _dataset(test_x, test_y, root)


def read_set(name: str, root: Path) -> dict[Path, NDArray[np.uint8]]:
    """Read the four IDX files of the first folder that has them, and not those of the other set."""
    (other,) = _FOLDERS.keys() - {name}
    found = ""
    for folder in (root / _FOLDERS[name] / "raw", root / _FOLDERS[name], root / "raw", root):
        plain = [folder / file for file in _FILES]
        paths = [path if path.is_file() else path.with_suffix(".gz") for path in plain]
        if all(path.is_file() for path in paths):
            arrays = [_read_idx(path) for path in paths]
            if not any(_opening(array) in _OPENINGS[other] for array in arrays):
                return dict(zip(paths, arrays, strict=True))
            found = f": {folder} holds files of {_FOLDERS[other]}"
    raise AbsentDataError(
        f"{_FOLDERS[name]} is not in {root}{found}. Set data.root to a folder that holds its "
        f"{_FILES[0]} and three companions, plain or gzipped."
    )


def _opening(values: NDArray[np.uint8]) -> int:
    return zlib.crc32(values.ravel()[:_OPENING].tobytes())


def _download(name: str, root: Path, absent: str) -> None:
    import torchvision

    try:
        root.mkdir(parents=True, exist_ok=True)
        # Parallel jobs would corrupt each other's files.
        with FileLock(root / f".{name}.lock"):
            getattr(torchvision.datasets, _FOLDERS[name])(root, download=True)
    except (OSError, RuntimeError) as error:
        raise AbsentDataError(f"The download failed. {absent}") from error


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an IDX file. torchvision's reader needs it uncompressed, in a writable folder."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, axes = content[:3], content[3]
        shape = struct.unpack_from(f">{axes}I", content, 4)
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * axes)
        if magic == b"\0\0\x08" and shape and len(values) == math.prod(shape):
            return values.reshape(shape)
    except (EOFError, IndexError, gzip.BadGzipFile, struct.error, zlib.error):
        pass
    raise InputError(f"{path} is damaged or is not an IDX file. Fetch it again.")


def _dataset(images: NDArray[np.uint8], labels: NDArray[np.uint8], root: Path) -> Dataset:
    if len(images) != len(labels):
        raise InputError(f"{root} has {len(images)} images for {len(labels)} labels. Fetch both.")
    return Dataset(images.reshape(len(images), -1) / np.float32(255), labels.astype(np.int64))
