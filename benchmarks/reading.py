"""Time `read_table` on a wide CSV and its relatives, and measure its memory.

python benchmarks/reading.py [--samples 200] [--features 60000]
"""

import argparse
import gzip
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from rpvbnn.io import ReadOptions, read_table

# name: (decimals, genes in rows, style)
CASES = {
    "4 decimals": (4, False, "plain"),
    "4 decimals, genes in rows": (4, True, "plain"),
    "4 decimals, R's write.csv2": (4, False, "csv2"),
    "4 decimals, gzipped": (4, False, "gzip"),
    "full precision": (None, False, "plain"),
    "full precision, genes in rows": (None, True, "plain"),
}


def values(shape: tuple[int, int], decimals: int | None) -> np.ndarray:
    numbers = np.random.default_rng(0).standard_normal(shape)
    return numbers if decimals is None else numbers.round(decimals)


def lines(numbers: np.ndarray, genes_in_rows: bool, quote: str) -> Iterator[list[str]]:
    samples = [f"{quote}S{at}{quote}" for at in range(numbers.shape[0])]
    genes = [f"{quote}G{at}{quote}" for at in range(numbers.shape[1])]
    labels = [f"{quote}{'ab'[at % 2]}{quote}" for at in range(len(samples))]
    if genes_in_rows:
        yield ["id", *samples]
        yield ["class", *labels]
        for gene, row in zip(genes, numbers.T, strict=True):
            yield [gene, *map(repr, row.tolist())]
    else:
        yield ["id", "class", *genes]
        for sample, label, row in zip(samples, labels, numbers, strict=True):
            yield [sample, label, *map(repr, row.tolist())]


def write(path: Path, shape: tuple[int, int], case: str) -> int:
    decimals, genes_in_rows, style = CASES[case]
    with gzip.open(path, "wb", compresslevel=1) if style == "gzip" else path.open("wb") as file:
        for cells in lines(values(shape, decimals), genes_in_rows, '"' * (style == "csv2")):
            line = ";".join(cells).replace(".", ",") if style == "csv2" else ",".join(cells)
            file.write(f"{line}\n".encode())
        return file.tell()


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path, shape: tuple[int, int], case: str) -> tuple[float, float, float]:
    memory, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    table = read_table(path, ReadOptions(label="class"), need_labels=True)
    result = time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes() - memory
    np.testing.assert_array_equal(table.features, values(shape, CASES[case][0]))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--features", type=int, default=60_000)
    args = parser.parse_args()
    shape = args.samples, args.features
    print("| File | Text, MB | Wall, s | CPU, s | Added memory, MB |\n|---|---|---|---|---|")
    # A process for each step, since a process's peak memory never falls.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder, "table.csv")
        for case in CASES:
            size = fresh.submit(write, path, shape, case).result() / 1e6
            wall, cpu, memory = fresh.submit(measure, path, shape, case).result()
            print(f"| {case} | {size:.0f} | {wall:.1f} | {cpu:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
